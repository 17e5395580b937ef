"""OpenAI's GPT-2."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from ckptcodec.core.regions import Shape
from ckptcodec.porting.families.base import Config, Family, Shapes, affine

_RENAMED = {"n_vocab": "vocab_size", "n_ctx": "n_positions"}
_END_OF_TEXT = re.compile(rb'"<\|endoftext\|>"\s*:\s*([0-9]{1,9})')
_ENTRY = re.compile(rb'"\s*:\s*[0-9]+\s*[,}]')
_PUBLISHED_VOCABULARY = 50257  # of which the last token ends a text


class Gpt2(Family):
    name = "gpt2"
    signature = "model/wte"
    scopes = ("model/",)

    settings_file = "hparams.json"
    settings = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")
    heads = "n_head", "n_embd"
    sizes: ClassVar = {
        "vocab_size": ("transformer.wte.weight", 0),
        "n_embd": ("transformer.wte.weight", 1),
        "n_positions": ("transformer.wpe.weight", 0),
        "n_inner": ("transformer.h.0.mlp.c_fc.weight", 1),
    }
    depths: ClassVar = {"n_layer": "transformer.h."}
    architectures = ("GPT2LMHeadModel", "GPT2Model")

    tokenizer_class = "GPT2Tokenizer"
    tokenizer_files: ClassVar = {
        "vocab.json": ("encoder.json", "vocab.json"),
        "merges.txt": ("vocab.bpe", "merges.txt"),
    }

    def translate(self, settings: Mapping[str, Any]) -> Config:
        return {_RENAMED.get(key, key): value for key, value in settings.items()}

    def defaults(self, config: Config, shapes: Shapes, tokenizer: Mapping[str, bytes]) -> Config:
        end = _PUBLISHED_VOCABULARY - 1 if config["vocab_size"] == _PUBLISHED_VOCABULARY else None
        if found := _END_OF_TEXT.search(tokenizer.get("vocab.json", b"")):
            end = int(found[1])
        return {"architectures": ["GPT2LMHeadModel"], "bos_token_id": end, "eos_token_id": end}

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

    def tokenizer_config(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        return {"model_max_length": config["n_positions"]}

    def count_tokens(self, tokenizer: Mapping[str, bytes]) -> int:
        return len(_ENTRY.findall(tokenizer["vocab.json"]))
