"""OpenAI's GPT-2."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from ckptcodec.core.regions import Shape
from ckptcodec.porting.families import settings as kinds
from ckptcodec.porting.families.base import Family, affine
from ckptcodec.porting.families.settings import Config, Kind
from ckptcodec.porting.families.vocabularies import BytePairs

_RENAMED = {
    "n_vocab": "vocab_size",
    "n_ctx": "n_positions",
    "max_position_embeddings": "n_positions",
    "hidden_size": "n_embd",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
_END_OF_TEXT = re.compile(rb'"<\|endoftext\|>"\s*:\s*([0-9]{1,9})')
_PUBLISHED_VOCABULARY = 50257  # of which the last token ends a text


class Gpt2(Family):
    name = "gpt2"
    signature = "model/wte"
    signature_in_transformers = "transformer.wte.weight"
    scopes = ("model.", "transformer.")

    settings_files = ("hparams.json",)
    settings: ClassVar[Mapping[str, Kind]] = {
        **kinds.COMMON,
        **dict.fromkeys(("n_positions", "n_embd", "n_head", "n_layer", "n_inner"), kinds.SIZE),
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), kinds.RATE),
        **dict.fromkeys(("layer_norm_epsilon", "initializer_range"), kinds.SMALL_FLOAT),
        **dict.fromkeys(("scale_attn_weights", "scale_attn_by_inverse_layer_idx"), kinds.FLAG),
        "reorder_and_upcast_attn": kinds.FLAG,
        "activation_function": kinds.ACTIVATION,
    }
    idle_settings = (
        *("summary_type", "summary_use_proj", "summary_activation", "summary_proj_to_labels"),
        *("summary_first_dropout", "n_special", "predict_special_tokens"),
    )
    heads = "n_head", "n_embd"
    sizes: ClassVar = {
        "vocab_size": ("transformer.wte.weight", 0),
        "n_embd": ("transformer.wte.weight", 1),
        "n_positions": ("transformer.wpe.weight", 0),
        "n_inner": ("transformer.h.0.mlp.c_fc.weight", 1),
    }
    depths: ClassVar = {"n_layer": "transformer.h."}
    architectures: ClassVar = {"GPT2LMHeadModel": (), "GPT2Model": ()}
    vocabularies = (BytePairs,)

    def translate(self, settings: Mapping[str, Any]) -> Config:
        renamed = {_RENAMED[key]: value for key, value in settings.items() if key in _RENAMED}
        return renamed | {key: value for key, value in settings.items() if key not in _RENAMED}

    def defaults(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        end = _PUBLISHED_VOCABULARY - 1 if config["vocab_size"] == _PUBLISHED_VOCABULARY else None
        if found := _END_OF_TEXT.search(tokenizer.get("vocab.json", b"")):
            end = int(found[1])
        return {"bos_token_id": end, "eos_token_id": end}

    def weights(self, config: Config) -> dict[str, Shape]:
        width, inner = config["n_embd"], config["n_inner"]
        found = affine("transformer.ln_f", (width,), width)
        found["transformer.wte.weight"] = config["vocab_size"], width
        found["transformer.wpe.weight"] = config["n_positions"], width
        for number in range(config["n_layer"]):
            for name, shape in {
                "ln_1": (width,),
                "attn.c_attn": (width, 3 * width),
                "attn.c_proj": (width, width),
                "ln_2": (width,),
                "mlp.c_fc": (width, inner),
                "mlp.c_proj": (inner, width),
            }.items():
                found |= affine(f"transformer.h.{number}.{name}", shape, shape[-1])
        return found
