"""Google's BERT: bare, for pre-training, or with the head of a classifier or of SQuAD."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from typing import ClassVar

from ckptcodec.core.regions import Shape
from ckptcodec.porting.families.base import Config, Family, Shapes, affine

#: What each has beside the encoder. The first whose parts are all there is chosen.
_ARCHITECTURES = {
    "BertForQuestionAnswering": ("qa_outputs",),
    "BertForSequenceClassification": ("classifier", "bert.pooler"),
    "BertForTokenClassification": ("classifier",),
    "BertForPreTraining": ("cls.predictions", "cls.seq_relationship", "bert.pooler"),
    "BertForMaskedLM": ("cls.predictions",),
    "BertForNextSentencePrediction": ("cls.seq_relationship", "bert.pooler"),
    "BertModel": ("bert.pooler",),
}
_SPECIAL = re.compile(r"\[.*\]|<.*>")  # such as [CLS] and <S>
_STRAY_SHARE = 0.01  # of an uncased vocabulary, where people have added words of their own


class Bert(Family):
    name = "bert"
    signature = "bert/embeddings/word_embeddings"
    scopes = ("bert/",)

    settings_file = "bert_config.json"
    settings = (
        *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
        *("num_attention_heads", "max_position_embeddings", "type_vocab_size", "hidden_act"),
        *("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range"),
        *("layer_norm_eps", "pad_token_id"),
    )
    heads = "num_attention_heads", "hidden_size"
    sizes: ClassVar = {
        "vocab_size": ("bert.embeddings.word_embeddings.weight", 0),
        "hidden_size": ("bert.embeddings.word_embeddings.weight", 1),
        "max_position_embeddings": ("bert.embeddings.position_embeddings.weight", 0),
        "type_vocab_size": ("bert.embeddings.token_type_embeddings.weight", 0),
        "intermediate_size": ("bert.encoder.layer.0.intermediate.dense.weight", 0),
    }
    depths: ClassVar = {"num_hidden_layers": "bert.encoder.layer."}
    architectures = tuple(_ARCHITECTURES)
    spare = ("bert.pooler.", "cls.", "classifier.", "qa_outputs.")

    tokenizer_class = "BertTokenizer"
    tokenizer_files: ClassVar = {"vocab.txt": ("vocab.txt",)}
    tokenizer_settings: ClassVar = {"do_lower_case": bool, "strip_accents": bool}

    def measure(self, shapes: Shapes) -> Config:
        labels = shapes.get("classifier.bias")
        return {"num_labels": labels[0]} if labels else {}

    def assumptions(self, shapes: Shapes) -> Config:
        return {"hidden_act": "gelu"}

    def defaults(self, config: Config, shapes: Shapes, tokenizer: Mapping[str, bytes]) -> Config:
        def has(part: str) -> bool:
            return any(name.startswith(f"{part}.") for name in shapes)

        fitting = (name for name, parts in _ARCHITECTURES.items() if all(map(has, parts)))
        found: Config = {"architectures": [next(fitting, "BertModel")]}
        if "classifier.bias" in shapes:
            found["id2label"] = {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 1))}
        return found

    def weights(self, config: Config) -> dict[str, Shape]:
        width, inner = config["hidden_size"], config["intermediate_size"]

        def dense(name: str, outputs: int = width, inputs: int = width) -> dict[str, Shape]:
            return affine(name, (outputs, inputs), outputs)

        def norm(scope: str) -> dict[str, Shape]:
            return affine(f"{scope}.LayerNorm", (width,), width)

        found = norm("bert.embeddings") | {
            name: (config[key], width)
            for key, (name, axis) in self.sizes.items()
            if name.startswith("bert.embeddings") and axis == 0
        }
        for number in range(config["num_hidden_layers"]):
            layer = f"bert.encoder.layer.{number}"
            for part in ("self.query", "self.key", "self.value", "output.dense"):
                found |= dense(f"{layer}.attention.{part}")
            found |= dense(f"{layer}.intermediate.dense", outputs=inner)
            found |= dense(f"{layer}.output.dense", inputs=inner)
            found |= norm(f"{layer}.attention.output") | norm(f"{layer}.output")

        parts = {
            "bert.pooler": dense("bert.pooler.dense"),
            "cls.predictions": dense("cls.predictions.transform.dense")
            | norm("cls.predictions.transform")
            | {"cls.predictions.bias": (config["vocab_size"],)},
            "cls.seq_relationship": dense("cls.seq_relationship", outputs=2),
            "classifier": dense("classifier", outputs=len(config.get("id2label", ()))),
            "qa_outputs": dense("qa_outputs", outputs=2),
        }
        for part in _ARCHITECTURES[config["architectures"][0]]:
            found |= parts[part]
        return found

    def tokenizer_config(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        """No file says if the text lost its capitals and accents, but the vocabulary shows it."""
        words = [token for token in _tokens(tokenizer) if not _SPECIAL.fullmatch(token)]
        capitalised = sum(word != word.lower() for word in words)
        accented = sum(not unicodedata.is_normalized("NFD", word) for word in words)
        found: Config = {"do_lower_case": capitalised <= _STRAY_SHARE * len(words)}
        if accented > _STRAY_SHARE * len(words):
            found["strip_accents"] = False
        return found | {"model_max_length": config["max_position_embeddings"]}

    def count_tokens(self, tokenizer: Mapping[str, bytes]) -> int:
        return len(_tokens(tokenizer))


def _tokens(tokenizer: Mapping[str, bytes]) -> list[str]:
    return list(filter(None, tokenizer["vocab.txt"].decode().split("\n")))
