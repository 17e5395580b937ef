"""Mesh TensorFlow's T5: the original, and the gated one of version 1.1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ckptcodec.core.regions import Shape
from ckptcodec.errors import UnsupportedError
from ckptcodec.porting.families.base import Config, Family, Shapes

# From gin's bindings, less any "encoder/" or "decoder/". Its macros have transformers' own names.
_BINDINGS = {
    "Unitransformer.d_model": "d_model",
    "DenseReluDense.hidden_size": "d_ff",
    "DenseReluDense.activation": "feed_forward_proj",
    "Unitransformer.shared_embedding_and_softmax_weights": "tie_word_embeddings",
    "SelfAttention.key_value_size": "d_kv",
    "SelfAttention.num_heads": "num_heads",
    "SelfAttention.relative_attention_num_buckets": "relative_attention_num_buckets",
    "LayerStack.norm_epsilon": "layer_norm_epsilon",
    "make_layer_stack.num_layers": "num_layers",
}
# These change what the model computes, leave no trace in its shapes, and have no counterpart.
_FIXED = {
    "unit_scaling_convention.value": False,
    "SelfAttention.fold_scaling_into_initializer": True,
}
# Mesh TensorFlow's gelu is the approximation by tanh.
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu_new", "swish": "silu", "tanh": "tanh"}
_GATED = {"relu": "gated-relu", "gelu": "gated-gelu", "swish": "gated-silu"}

_FIRST_BLOCK = "encoder.block.0.layer"
_POSITION_BIAS = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"


class T5(Family):
    name = "t5"
    signature = "encoder/block_000/layer_000/SelfAttention/q"
    scopes = ("encoder/", "decoder/", "shared/")

    settings_file = "operative_config.gin"
    settings = (*_BINDINGS.values(), "num_decoder_layers", "dropout_rate")
    sizes: ClassVar = {
        "vocab_size": ("shared.weight", 0),
        "d_model": ("shared.weight", 1),
        "d_ff": (f"{_FIRST_BLOCK}.1.DenseReluDense.wo.weight", 1),
        "relative_attention_num_buckets": (f"encoder.{_POSITION_BIAS}", 0),
        "num_heads": (f"encoder.{_POSITION_BIAS}", 1),
    }
    depths: ClassVar = {"num_layers": "encoder.block.", "num_decoder_layers": "decoder.block."}
    architectures = ("T5ForConditionalGeneration",)
    spare = ("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.",)

    tokenizer_class = "T5Tokenizer"
    tokenizer_files: ClassVar = {"spiece.model": ("spiece.model", "sentencepiece.model")}
    tokenizer_settings: ClassVar = {"extra_ids": int}

    def translate(self, settings: Mapping[str, Any]) -> Config:
        macros = {key: value for key, value in settings.items() if "." not in key}
        if epsilon := settings.get("sublayer_rms_norm.epsilon"):  # a stack's own comes before it
            macros["layer_norm_epsilon"] = epsilon
        bound: Config = {}
        for name, value in settings.items():
            stack, _, binding = name.rpartition("/")
            if value != _FIXED.get(binding, value):
                raise UnsupportedError(f"transformers has no T5 with {name} = {value}")
            key = _BINDINGS.get(binding)
            if key and value is not None and (stack, key) != ("encoder", "tie_word_embeddings"):
                if key == "feed_forward_proj":
                    value = _feed_forward(value)
                elif (stack, key) == ("decoder", "num_layers"):
                    key = "num_decoder_layers"
                if bound.setdefault(key, value) != value:
                    raise UnsupportedError(f"transformers has one {key}, but the stacks have two")
        return macros | bound

    def measure(self, shapes: Shapes) -> Config:
        inner = shapes.get(f"{_FIRST_BLOCK}.0.SelfAttention.q.weight") or (0,)
        heads = shapes.get(f"encoder.{_POSITION_BIAS}") or (0,)
        return {
            "d_kv": inner[0] // max(1, heads[-1]),
            "tie_word_embeddings": "lm_head.weight" not in shapes,
        }

    def assumptions(self, shapes: Shapes) -> Config:
        is_gated = f"{_FIRST_BLOCK}.1.DenseReluDense.wi_0.weight" in shapes
        return {"feed_forward_proj": "gated-gelu" if is_gated else "relu"}

    def defaults(self, config: Config, shapes: Shapes, tokenizer: Mapping[str, bytes]) -> Config:
        return {
            "architectures": ["T5ForConditionalGeneration"],
            "is_encoder_decoder": True,
            "pad_token_id": 0,
            "eos_token_id": 1,
            "decoder_start_token_id": 0,
        }

    def weights(self, config: Config) -> dict[str, Shape]:
        width, heads, inner = config["d_model"], config["num_heads"], config["d_ff"]
        inputs = ("wi_0", "wi_1") if config["feed_forward_proj"].startswith("gated") else ("wi",)
        attention = dict.fromkeys("qkv", (heads * config["d_kv"], width))
        attention["o"] = width, heads * config["d_kv"]
        dense = dict.fromkeys(inputs, (inner, width)) | {"wo": (width, inner)}
        layers = {"SelfAttention": attention, "EncDecAttention": attention, "DenseReluDense": dense}

        found: dict[str, Shape] = {"shared.weight": (config["vocab_size"], width)}
        if not config["tie_word_embeddings"]:
            found["lm_head.weight"] = found["shared.weight"]
        for stack, depth in (("encoder", "num_layers"), ("decoder", "num_decoder_layers")):
            found[f"{stack}.{_POSITION_BIAS}"] = config["relative_attention_num_buckets"], heads
            found[f"{stack}.final_layer_norm.weight"] = (width,)
            kinds = [kind for kind in layers if stack == "decoder" or kind != "EncDecAttention"]
            for block in range(config[depth]):
                for number, kind in enumerate(kinds):
                    layer = f"{stack}.block.{block}.layer.{number}"
                    found[f"{layer}.layer_norm.weight"] = (width,)
                    found |= {f"{layer}.{kind}.{n}.weight": s for n, s in layers[kind].items()}
        return found

    def tokenizer_config(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        """transformers adds 100 sentinels, which mT5's vocabulary has already."""
        return {"extra_ids": 0} if b"<extra_id_0>" in tokenizer["spiece.model"] else {}


def _feed_forward(activation: object) -> str:
    match activation:
        case str(name) | [str(name)] if name in _ACTIVATIONS:
            return _ACTIVATIONS[name]
        case [str(name), "linear"] if name in _GATED:
            return _GATED[name]
    raise UnsupportedError(f"transformers has no T5 with the activation {activation!r}")
