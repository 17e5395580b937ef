"""Google's BERT: bare, for pre-training, or with the head of a classifier or of SQuAD.

ALBERT and ELECTRA are subclasses. They use BERT's rules, and rename what those give.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from ckptcodec.core.regions import Shape
from ckptcodec.porting.families import settings as kinds
from ckptcodec.porting.families.base import Family, Shapes, affine
from ckptcodec.porting.families.settings import Config, Kind
from ckptcodec.porting.families.vocabularies import Vocabulary, WordPieces
from ckptcodec.rules import reading
from ckptcodec.rules.rule import Rule

# Forks for TensorFlow 2 replace tf.contrib's norm with Keras's, which numbers its layers.
KERAS_NORM = re.compile(r"(?<=/)layer_normalization(?:_[0-9]+)?(?=/(?:gamma|beta)$)")


def embedding_sizes(model: str, width: str) -> dict[str, tuple[str, int]]:
    """For ``Family.sizes``. ``width`` is the setting for the length of an embedding."""
    return {
        "vocab_size": (f"{model}.embeddings.word_embeddings.weight", 0),
        width: (f"{model}.embeddings.word_embeddings.weight", 1),
        "max_position_embeddings": (f"{model}.embeddings.position_embeddings.weight", 0),
        "type_vocab_size": (f"{model}.embeddings.token_type_embeddings.weight", 0),
    }


def dense(name: str, outputs: int, inputs: int) -> dict[str, Shape]:
    return affine(name, (outputs, inputs), outputs)


def norm(name: str, width: int) -> dict[str, Shape]:
    return affine(name, (width,), width)


class Bert(Family):
    name = "bert"
    signature = "bert/embeddings/word_embeddings"
    signature_in_transformers = "bert.embeddings.word_embeddings.weight"
    scopes: tuple[str, ...] = ("bert.",)

    settings_files: tuple[str, ...] = ("bert_config.json",)
    settings: ClassVar[Mapping[str, Kind]] = {
        **kinds.COMMON,
        **dict.fromkeys(("hidden_size", "intermediate_size", "num_hidden_layers"), kinds.SIZE),
        **dict.fromkeys(("num_attention_heads", "max_position_embeddings"), kinds.SIZE),
        **dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), kinds.RATE),
        **dict.fromkeys(("initializer_range", "layer_norm_eps"), kinds.SMALL_FLOAT),
        "type_vocab_size": kinds.SIZE,
        "hidden_act": kinds.ACTIVATION,
        "classifier_dropout": kinds.optional(kinds.RATE),
        # transformers 5 would ignore any other value of these.
        "position_embedding_type": kinds.one_of("absolute"),
        "norm_first": kinds.one_of(False),
    }
    idle_settings: tuple[str, ...] = (
        *("directionality", "pooler_fc_size", "pooler_num_attention_heads", "pooler_type"),
        *("pooler_num_fc_layers", "pooler_size_per_head", "embedding_size", "backward_compatible"),
    )
    heads = "num_attention_heads", "hidden_size"
    sizes: ClassVar[Mapping[str, tuple[str, int]]] = {
        **embedding_sizes("bert", "hidden_size"),
        "intermediate_size": ("bert.encoder.layer.0.intermediate.dense.weight", 0),
    }
    depths: ClassVar[Mapping[str, str]] = {"num_hidden_layers": "bert.encoder.layer."}
    gelu = "gelu"

    architectures: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "BertForQuestionAnswering": ("qa_outputs",),
        "BertForSequenceClassification": ("classifier", "bert.pooler"),
        "BertForMultipleChoice": ("classifier", "bert.pooler"),
        "BertForTokenClassification": ("classifier",),
        "BertForPreTraining": ("cls.predictions", "cls.seq_relationship", "bert.pooler"),
        "BertForMaskedLM": ("cls.predictions",),
        "BertForNextSentencePrediction": ("cls.seq_relationship", "bert.pooler"),
        "BertModel": ("bert.pooler",),
    }
    vocabularies: tuple[type[Vocabulary], ...] = (WordPieces,)

    #: For a subclass: its dense layers and its norms that BERT lacks, by the authors' names.
    more_dense_layers: ClassVar[Mapping[str, str]] = {}
    more_norms: ClassVar[Mapping[str, str]] = {}
    #: For a subclass: how transformers' names start, by how BERT's do. The first match counts.
    prefixes: ClassVar[Mapping[str, str]] = {}

    def rules(self) -> tuple[Rule, ...]:
        tables: list[dict[str, Any]] = []
        for old, new in self.more_dense_layers.items():
            kernel = {"from": f"{old}/kernel", "to": f"{new}.weight", "rearrange": "i o -> o i"}
            tables += [kernel, {"from": f"{old}/bias", "to": f"{new}.bias"}]
        for old, new in self.more_norms.items():
            tables.append({"from": f"{old}/gamma", "to": f"{new}.weight"})
            tables.append({"from": f"{old}/beta", "to": f"{new}.bias"})
        return (*reading.read(tables).rules, *reading.read(Bert.name).rules)

    def respelled(self, names: Collection[str], architecture: str | None) -> dict[str, str]:
        return {name: KERAS_NORM.sub("LayerNorm", name) for name in names}

    def own_name(self, name: str) -> str:
        for old, new in self.prefixes.items():
            if name.startswith(old):
                return new + name.removeprefix(old)
        return name

    def measure(self, shapes: Shapes, architecture: str) -> Config:
        labels = shapes.get("classifier.bias") or shapes.get("classifier.out_proj.bias")
        return {"num_labels": labels[0]} if labels and "Classification" in architecture else {}

    def assumptions(self, shapes: Shapes) -> Config:
        return {"hidden_act": "gelu"}

    def defaults(self, config: Config, tokenizer: Mapping[str, bytes]) -> Config:
        labels = {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 0))}
        return {"id2label": labels} if labels else {}

    def weights(self, config: Config) -> dict[str, Shape]:
        found, parts = self.embeddings(config) | self.encoder(config), self.parts(config)
        for part in self.architectures[config["architectures"][0]]:
            found |= parts[part]
        return found

    def embeddings(self, config: Config) -> dict[str, Shape]:
        width = config.get("embedding_size") or config["hidden_size"]
        tables = embedding_sizes(self.name, "width").items()
        return norm(f"{self.name}.embeddings.LayerNorm", width) | {
            name: (config[key], width) for key, (name, axis) in tables if axis == 0
        }

    def encoder(self, config: Config) -> dict[str, Shape]:
        width, inner = config["hidden_size"], config["intermediate_size"]
        found: dict[str, Shape] = {}
        for number in range(config["num_hidden_layers"]):
            layer = f"{self.name}.encoder.layer.{number}"
            for part in ("self.query", "self.key", "self.value", "output.dense"):
                found |= dense(f"{layer}.attention.{part}", width, width)
            found |= dense(f"{layer}.intermediate.dense", inner, width)
            found |= dense(f"{layer}.output.dense", width, inner)
            found |= norm(f"{layer}.attention.output.LayerNorm", width)
            found |= norm(f"{layer}.output.LayerNorm", width)
        return found

    def parts(self, config: Config) -> dict[str, dict[str, Shape]]:
        """The weights of each part that an architecture may add to the encoder."""
        width = config["hidden_size"]
        embedded = config.get("embedding_size") or width
        is_a_choice = config["architectures"][0].endswith("MultipleChoice")
        labels = len(config.get("id2label", ())) or 2  # transformers' default
        found = {
            "bert.pooler": dense("bert.pooler.dense", width, width),
            "cls.predictions": dense("cls.predictions.transform.dense", embedded, width)
            | norm("cls.predictions.transform.LayerNorm", embedded)
            | {"cls.predictions.bias": (config["vocab_size"],)},
            "cls.seq_relationship": dense("cls.seq_relationship", 2, width),
            "classifier": dense("classifier", 1 if is_a_choice else labels, width),
            "qa_outputs": dense("qa_outputs", labels, width),
        }
        return {
            self.own_name(f"{part}.").removesuffix("."): {
                self.own_name(name): shape for name, shape in weights.items()
            }
            for part, weights in found.items()
        }
