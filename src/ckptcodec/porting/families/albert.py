"""Google's ALBERT: a BERT whose layers share their weights, and whose embeddings are narrow."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.core.regions import Shape
from ckptcodec.porting.families import settings as kinds
from ckptcodec.porting.families.bert import Bert, dense, embedding_sizes, norm
from ckptcodec.porting.families.settings import Config, Kind
from ckptcodec.porting.families.vocabularies import AlbertPieces, WordPieces

_OLD = "bert/encoder/transformer/group_{g:d}/inner_group_{i:d}"
_NEW = "albert.encoder.albert_layer_groups.{g:d}.albert_layers.{i:d}"
_FIRST = _NEW.format(g=0, i=0)
_WIDENING = "albert.encoder.embedding_hidden_mapping_in"


class Albert(Bert):
    name = "albert"
    signature = f"{_OLD.format(g=0, i=0)}/attention_1/self/query/kernel"
    signature_in_transformers = "albert.embeddings.word_embeddings.weight"
    scopes = ("albert.",)

    settings_files = ("albert_config.json", "bert_config.json")
    settings: ClassVar[Mapping[str, Kind]] = {
        **Bert.settings,
        **dict.fromkeys(("embedding_size", "num_hidden_groups", "inner_group_num"), kinds.SIZE),
        "classifier_dropout_prob": kinds.RATE,
    }
    idle_settings = (
        *("net_structure_type", "gap_size", "num_memory_blocks", "down_scale_factor"),
        *("layers_to_keep", *Bert.idle_settings),
    )
    required = ("num_hidden_layers",)
    sizes: ClassVar = {
        **embedding_sizes("albert", "embedding_size"),
        "intermediate_size": (f"{_FIRST}.ffn.weight", 0),
        "hidden_size": (f"{_FIRST}.ffn.weight", 1),
    }
    depths: ClassVar = {
        "num_hidden_groups": "albert.encoder.albert_layer_groups.",
        "inner_group_num": _FIRST.removesuffix("0"),
    }
    gelu = "gelu_new"

    architectures: ClassVar = {
        "AlbertForQuestionAnswering": ("qa_outputs",),
        "AlbertForSequenceClassification": ("classifier", "albert.pooler"),
        "AlbertForMultipleChoice": ("classifier", "albert.pooler"),
        "AlbertForTokenClassification": ("classifier",),
        "AlbertForPreTraining": ("predictions", "sop_classifier.classifier", "albert.pooler"),
        "AlbertForMaskedLM": ("predictions",),
        "AlbertModel": ("albert.pooler",),
    }
    vocabularies = (AlbertPieces, WordPieces)  # the Chinese models have the latter

    more_dense_layers: ClassVar = {
        "bert/encoder/embedding_hidden_mapping_in": _WIDENING,
        f"{_OLD}/attention_1/self/{{part}}": f"{_NEW}.attention.{{part}}",
        f"{_OLD}/attention_1/output/dense": f"{_NEW}.attention.dense",
        f"{_OLD}/ffn_1/intermediate/dense": f"{_NEW}.ffn",
        f"{_OLD}/ffn_1/intermediate/output/dense": f"{_NEW}.ffn_output",
    }
    more_norms: ClassVar = {
        f"{_OLD}/LayerNorm": f"{_NEW}.attention.LayerNorm",
        f"{_OLD}/LayerNorm_1": f"{_NEW}.full_layer_layer_norm",
    }
    prefixes: ClassVar = {
        "bert.pooler.dense.": "albert.pooler.",
        "bert.": "albert.",
        "cls.predictions.transform.": "predictions.",
        "cls.predictions.": "predictions.",
        "cls.seq_relationship.": "sop_classifier.classifier.",
    }

    def encoder(self, config: Config) -> dict[str, Shape]:
        width, inner = config["hidden_size"], config["intermediate_size"]
        found = dense(_WIDENING, width, config["embedding_size"])
        for group in range(config["num_hidden_groups"]):
            for number in range(config["inner_group_num"]):
                layer = _NEW.format(g=group, i=number)
                for part in ("query", "key", "value", "dense"):
                    found |= dense(f"{layer}.attention.{part}", width, width)
                found |= dense(f"{layer}.ffn", inner, width)
                found |= dense(f"{layer}.ffn_output", width, inner)
                found |= norm(f"{layer}.attention.LayerNorm", width)
                found |= norm(f"{layer}.full_layer_layer_norm", width)
        return found

    def parts(self, config: Config) -> dict[str, dict[str, Shape]]:
        """Unlike BERT's, the head for pairs of sentences has an output for each label."""
        found, name = super().parts(config), "sop_classifier.classifier"
        (labels,) = found["classifier"]["classifier.bias"]
        return found | {name: dense(name, labels, config["hidden_size"])}

    def neutral_weights(self, config: Config) -> dict[str, Array]:
        """Google's code has no layer to widen embeddings that are as wide as the model."""
        if (width := config["hidden_size"]) != config["embedding_size"]:
            return {}
        return {
            f"{_WIDENING}.weight": np.eye(width, dtype=np.float32),
            f"{_WIDENING}.bias": np.zeros(width, np.float32),
        }
