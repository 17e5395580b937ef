"""Google's ELECTRA. A checkpoint of pre-training has two BERTs that share their embeddings.

The discriminator, under electra/, is the model that is fine-tuned. The generator, under
generator/, is exported instead if the architecture is ElectraForMaskedLM.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import ClassVar

from ckptcodec.core.regions import Shape
from ckptcodec.porting.families import settings as kinds
from ckptcodec.porting.families.bert import Bert, dense, embedding_sizes
from ckptcodec.porting.families.settings import Config, Kind

_TASK = re.compile(r"^task_specific/[^/]+/(?=dense/)")


class Electra(Bert):
    name = "electra"
    signature = "electra/embeddings/word_embeddings"
    signature_in_transformers = "electra.embeddings.word_embeddings.weight"
    scopes = ("electra.",)

    settings_files = ("electra_config.json", "bert_config.json")
    settings: ClassVar[Mapping[str, Kind]] = {**Bert.settings, "embedding_size": kinds.SIZE}
    idle_settings = (
        *("summary_type", "summary_use_proj", "summary_activation", "summary_last_dropout"),
        *("model_size", "generator_size", *Bert.idle_settings),
    )
    advice_on_sizes = ". Unless its run said otherwise, an ELECTRA has hidden_size / 64 heads"
    sizes: ClassVar = {
        **embedding_sizes("electra", "embedding_size"),
        "intermediate_size": ("electra.encoder.layer.0.intermediate.dense.weight", 0),
        "hidden_size": ("electra.encoder.layer.0.intermediate.dense.weight", 1),
    }
    depths: ClassVar = {"num_hidden_layers": "electra.encoder.layer."}

    architectures: ClassVar = {
        "ElectraForQuestionAnswering": ("qa_outputs",),
        "ElectraForSequenceClassification": ("classifier.dense", "classifier.out_proj"),
        "ElectraForTokenClassification": ("classifier",),
        "ElectraForPreTraining": ("discriminator_predictions",),
        "ElectraForMaskedLM": ("generator_predictions", "generator_lm_head"),
        "ElectraModel": (),
    }

    more_dense_layers: ClassVar = {
        "bert/embeddings_project": "electra.embeddings_project",
        "discriminator_predictions/dense": "discriminator_predictions.dense",
        "discriminator_predictions/dense_1": "discriminator_predictions.dense_prediction",
        "task/dense": "classifier",
    }
    prefixes: ClassVar = {
        "bert.": "electra.",
        "cls.predictions.transform.": "generator_predictions.",
        "cls.predictions.": "generator_lm_head.",
    }

    def respelled(self, names: Collection[str], architecture: str | None) -> dict[str, str]:
        def has(scope: str) -> bool:
            return any(name.startswith(scope) for name in names)

        of_head = {
            "generator_predictions/output_bias": "cls/predictions/output_bias",
            "generator_predictions/": "cls/predictions/transform/",
        }
        if not has("generator/"):  # then one network has both heads
            starts = {"electra/": "bert/", **of_head}
        elif architecture == "ElectraForMaskedLM":
            shared = {"electra/embeddings/": "bert/embeddings/"}
            starts = {} if has("generator/embeddings/") else shared
            starts |= {"generator/": "bert/", "electra/": "discriminator/", **of_head}
        else:
            starts = {"electra/": "bert/"}
        if architecture != "ElectraForTokenClassification" and any(map(_TASK.match, names)):
            raise self.misfit(
                [
                    "its head under task_specific/ is one dense layer, which transformers has only "
                    "in --config architectures=ElectraForTokenClassification. For a task on whole "
                    "sequences, the logits are then those of the first token"
                ]
            )
        found = {}
        for name, spelled in super().respelled(names, architecture).items():
            old = next((start for start in starts if spelled.startswith(start)), "")
            found[name] = _TASK.sub("task/", starts.get(old, "") + spelled.removeprefix(old))
        return found

    def encoder(self, config: Config) -> dict[str, Shape]:
        width, embedded = config["hidden_size"], config["embedding_size"]
        widening = dense("electra.embeddings_project", width, embedded) if width != embedded else {}
        return widening | super().encoder(config)

    def parts(self, config: Config) -> dict[str, dict[str, Shape]]:
        width, found = config["hidden_size"], super().parts(config)
        of_generator, bias = found["generator_lm_head"], "generator_lm_head.bias"
        (labels,) = found["classifier"]["classifier.bias"]
        return found | {
            "generator_lm_head": {bias: of_generator.pop(bias)},
            "generator_predictions": of_generator,
            "discriminator_predictions": dense("discriminator_predictions.dense", width, width)
            | dense("discriminator_predictions.dense_prediction", 1, width),
            "classifier.dense": dense("classifier.dense", width, width),
            "classifier.out_proj": dense("classifier.out_proj", labels, width),
        }
