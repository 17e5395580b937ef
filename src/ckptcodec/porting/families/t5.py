"""Mesh TensorFlow's T5: the original, and the gated one of version 1.1."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ckptcodec.core.regions import Shape
from ckptcodec.porting.families import mesh_gin
from ckptcodec.porting.families import settings as kinds
from ckptcodec.porting.families.base import Family, Shapes
from ckptcodec.porting.families.settings import Config, Kind
from ckptcodec.porting.families.vocabularies import Bytes, T5Pieces

_FEED_FORWARD = Kind(
    lambda value: isinstance(value, str) and value.removeprefix("gated-") in kinds.ACTIVATIONS,
    "an activation such as relu, or a gated one such as gated-gelu",
)
_FIRST_BLOCK = "encoder.block.0.layer"
_POSITION_BIAS = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"


class T5(Family):
    name = "t5"
    signature = "encoder/block_000/layer_000/SelfAttention/q"
    signature_in_transformers = f"{_FIRST_BLOCK}.0.SelfAttention.q.weight"
    scopes = ("encoder.", "decoder.", "shared.", "lm_head.")

    settings_files = ("operative_config.gin",)
    settings: ClassVar[Mapping[str, Kind]] = {
        **kinds.COMMON,
        **dict.fromkeys(("d_model", "d_ff", "d_kv", "num_heads", "num_layers"), kinds.SIZE),
        **dict.fromkeys(("num_decoder_layers", "relative_attention_num_buckets"), kinds.SIZE),
        **dict.fromkeys(("dropout_rate", "classifier_dropout"), kinds.RATE),
        "relative_attention_max_distance": kinds.SIZE,
        "feed_forward_proj": _FEED_FORWARD,
        "layer_norm_epsilon": kinds.SMALL_FLOAT,
        "initializer_factor": kinds.FLOAT,
        "tie_word_embeddings": kinds.FLAG,
        "is_encoder_decoder": kinds.one_of(True),
        "is_decoder": kinds.one_of(False),
    }
    idle_settings = ("n_positions", "is_gated_act")
    sizes: ClassVar = {
        "vocab_size": ("shared.weight", 0),
        "d_model": ("shared.weight", 1),
        "d_ff": (f"{_FIRST_BLOCK}.1.DenseReluDense.wo.weight", 1),
        "relative_attention_num_buckets": (f"encoder.{_POSITION_BIAS}", 0),
        "num_heads": (f"encoder.{_POSITION_BIAS}", 1),
    }
    depths: ClassVar = {"num_layers": "encoder.block.", "num_decoder_layers": "decoder.block."}
    architectures: ClassVar = {"T5ForConditionalGeneration": (), "T5Model": ()}
    spare = ("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.", "lm_head.")
    vocabularies = (T5Pieces, Bytes)

    def translate(self, settings: Mapping[str, Any]) -> Config:
        found = mesh_gin.translate(settings)
        if found.get("model_type") == "mt5":  # the same network, under other names
            found["model_type"] = self.name
            if isinstance(names := found.get("architectures"), list):
                found["architectures"] = [str(name).replace("MT5", "T5") for name in names]
        # transformers also saves what it derives from the settings, and that comes before them.
        if "scale_decoder_outputs" in found:
            found["tie_word_embeddings"] = found.pop("scale_decoder_outputs")
        if found.keys() >= {"dense_act_fn", "is_gated_act"}:
            name = str(found.pop("dense_act_fn"))
            gated = {"gelu_new": "gelu", "gelu": "gelu_python"}.get(name, name)
            found["feed_forward_proj"] = f"gated-{gated}" if found["is_gated_act"] else name
        return found

    def measure(self, shapes: Shapes, architecture: str) -> Config:
        inner = shapes.get(f"{_FIRST_BLOCK}.0.SelfAttention.q.weight") or (0,)
        heads = shapes.get(f"encoder.{_POSITION_BIAS}") or (0,)
        return {
            "d_kv": inner[0] // max(1, heads[-1]),
            "tie_word_embeddings": "lm_head.weight" not in shapes,
        }

    def assumptions(self, shapes: Shapes) -> Config:
        is_gated = f"{_FIRST_BLOCK}.1.DenseReluDense.wi_0.weight" in shapes
        return {"feed_forward_proj": "gated-gelu" if is_gated else "relu"}

    def defaults(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        return {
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
        if not config["tie_word_embeddings"] and config["architectures"] != ["T5Model"]:
            found["lm_head.weight"] = found["shared.weight"]
        for stack, depth in (("encoder", "num_layers"), ("decoder", "num_decoder_layers")):
            found[f"{stack}.{_POSITION_BIAS}"] = config["relative_attention_num_buckets"], heads
            found[f"{stack}.final_layer_norm.weight"] = (width,)
            used = [kind for kind in layers if stack == "decoder" or kind != "EncDecAttention"]
            for block in range(config[depth]):
                for number, kind in enumerate(used):
                    layer = f"{stack}.block.{block}.layer.{number}"
                    found[f"{layer}.layer_norm.weight"] = (width,)
                    found |= {f"{layer}.{kind}.{n}.weight": s for n, s in layers[kind].items()}
        return found
