"""Which family a checkpoint has, in which scope, and whose code named its weights.

Three code bases have written these models: the authors' own, TensorFlow's Model Garden, and
transformers 4. Each has its own names, so each is a ``Dialect``, which ports those names.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

from ckptcodec.core import folding
from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.porting.families import FAMILIES
from ckptcodec.porting.families.base import Family
from ckptcodec.porting.families.bert import KERAS_NORM
from ckptcodec.porting.families.settings import Config
from ckptcodec.rules.rule import RuleSet
from ckptcodec.rules.steps import Rearrange
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.transform.applying_rules import apply_rules
from ckptcodec.transform.plan import Plan
from ckptcodec.variables import keys
from ckptcodec.variables.table import Variables

Tensors = Mapping[str, LazyTensor]


class Ported(NamedTuple):
    #: transformers' name. For a weight that is not known, its old name with dots for slashes.
    name: str
    tensor: LazyTensor
    is_known: bool = True


class Told(NamedTuple):
    """What the weights' old names and shapes show, and their new ones no longer do."""

    settings: Config
    #: For each setting that this code may have changed: what is taken if nothing tells, and why.
    doubts: dict[str, str]


class Dialect:
    """The authors' own names, which the family's rules port."""

    #: What the weights are that ``port`` leaves out.
    why_dropped = "training"

    def __init__(self, family: Family, scope: str = "") -> None:
        self.family, self.scope = family, scope

    @property
    def settings_files(self) -> tuple[str, ...]:
        return self.family.settings_files

    @property
    def gelu(self) -> str | None:
        """transformers' name for what this code calls "gelu". None if it is transformers' own."""
        return self.family.gelu

    def scopes_in(self, names: Collection[str]) -> list[str]:
        """The scopes in which the names have a model of this family and dialect."""
        return _scopes(self.family.signature, names)

    def unscoped(self, name: str) -> str:
        """A head may be inside the model's scope, or in any scope around that."""
        scope = self.scope
        while not name.startswith(scope):
            scope = scope[: scope.rfind("/", 0, -1) + 1]
        return name.removeprefix(scope)

    def told(self, tensors: Tensors) -> Told:
        why = "1e-12, as in Google's code; Keras's norms have 0.001 unless they were given another"
        return Told({}, {"layer_norm_eps": why} if any(map(KERAS_NORM.search, tensors)) else {})

    def port(self, tensors: Tensors, architecture: str | None) -> dict[str, Ported]:
        """By the old, unscoped name. The result lacks the weights that are dropped."""
        spelled = self.family.respelled(tensors, architecture)
        return self._by_rules({name: (spelled[name], tensors[name]) for name in tensors})

    def _by_rules(self, spelled: Mapping[str, tuple[str, LazyTensor]]) -> dict[str, Ported]:
        family, old = self.family, {new: name for name, (new, _) in spelled.items()}
        if lost := [name for name, (new, _) in spelled.items() if old[new] != name]:
            rivals = [*lost, *(old[spelled[name][0]] for name in lost)]
            message = f"it has one place for {folding.listed(rivals)}; choose with --exclude"
            raise family.misfit([message])
        plan = Plan(TensorSet(dict(spelled.values())), keeps_graph=False)
        # The family's list of weights tells what is missing better than an idle rule does.
        rules = tuple(replace(rule, is_optional=True) for rule in family.rules())
        apply_rules(plan, RuleSet(rules, name=family.name))
        made = plan.tensors()
        found = {
            old[name]: Ported(family.own_name(name.replace("/", ".")), made[new], is_known=False)
            for name, new in plan.names.items()
        }
        for each in plan.applications:
            new = each.targets[0]
            found[old[each.sources[0]]] = Ported(family.own_name(new), made[new])
        return found


class ModelGarden(Dialect):
    """TensorFlow 2's BERT. Its variables are respelled as Google's first BERT has them."""

    _QUERY = "transformer/layer_0/self_attention/query/kernel"
    _LAYER = r"transformer/(layer_\d+)/"
    _UNTOLD_HEAD = "predictions/transform/logits/"
    _SCOPES_OF_HEADS: ClassVar = {
        "BertForSequenceClassification": "",
        "BertForTokenClassification": "",
        "BertForQuestionAnswering": "cls/squad/",
        "BertForNextSentencePrediction": "cls/seq_relationship/",
    }
    #: The first pattern that matches the start of a name replaces that start.
    _SPELLINGS = (
        ("word_embeddings/embeddings$", "bert/embeddings/word_embeddings"),
        ("position_embedding/embeddings$", "bert/embeddings/position_embeddings"),
        ("type_embeddings/embeddings$", "bert/embeddings/token_type_embeddings"),
        ("embeddings/layer_norm/", "bert/embeddings/LayerNorm/"),
        ("(?=embedding)", "bert/"),
        (
            f"{_LAYER}self_attention(?:/attention_output|_output)/",
            r"bert/encoder/\1/attention/output/dense/",
        ),
        (f"{_LAYER}self_attention/", r"bert/encoder/\1/attention/self/"),
        (f"{_LAYER}self_attention_layer_norm/", r"bert/encoder/\1/attention/output/LayerNorm/"),
        (f"{_LAYER}(intermediate|output)/", r"bert/encoder/\1/\2/dense/"),
        (f"{_LAYER}output_layer_norm/", r"bert/encoder/\1/output/LayerNorm/"),
        ("transformer/", "bert/encoder/"),
        ("pooler_transform/", "bert/pooler/dense/"),
        ("(?:.*/)?cls/predictions/output_bias/bias$", "cls/predictions/output_bias"),
        (".*/cls/predictions/", "cls/predictions/"),
        # BertPretrainerV2 is itself named "bert", and its other heads are not in the encoder.
        ("bert/", "pretrainer/"),
    )

    @property
    def settings_files(self) -> tuple[str, ...]:
        return "bert_config.json", "params.yaml"

    @property
    def gelu(self) -> str:
        return "gelu_new"

    def scopes_in(self, names: Collection[str]) -> list[str]:
        return _scopes(self._QUERY, names) if self.family.name == "bert" else []

    def told(self, tensors: Tensors) -> Told:
        shape = tensors[self._QUERY].shape if self._QUERY in tensors else ()
        return Told(
            {"num_attention_heads": shape[1]} if len(shape) == 3 else {},
            {"norm_first": "False, as in the published models; transformers has no other BERT"},
        )

    def port(self, tensors: Tensors, architecture: str | None) -> dict[str, Ported]:
        heads = {"sentence_prediction/logits/": ""}
        if any(name.startswith(self._UNTOLD_HEAD) for name in tensors):
            heads[self._UNTOLD_HEAD] = self._scope_of_untold_head(tensors, architecture)
        spelled = {}
        for name, tensor in tensors.items():
            layer, _, role = name.rpartition("/")
            if f"{layer}/" in heads and (role, len(tensor.shape)) == ("kernel", 2):
                spelled[name] = f"{heads[f'{layer}/']}output_weights", _turned(tensor, "i o -> o i")
            elif f"{layer}/" in heads and role == "bias":
                spelled[name] = f"{heads[f'{layer}/']}output_bias", tensor
            else:
                spelled[name] = self._as_googles(name, tensor)
        return self._by_rules(spelled)

    def _as_googles(self, name: str, tensor: LazyTensor) -> tuple[str, LazyTensor]:
        for pattern, start in self._SPELLINGS:
            if found := re.match(pattern, name):
                name = found.expand(start) + name[found.end() :]
                break
        # The attention's weights have an axis for the heads.
        rank = len(tensor.shape)
        if name.endswith("attention/output/dense/kernel") and rank == 3:
            return name, _turned(tensor, "h d o -> (h d) o")
        if "/attention/self/" in name and rank == (3 if name.endswith("kernel") else 2):
            return name, _turned(tensor, "i h d -> i (h d)" if rank == 3 else "h d -> (h d)")
        return name, tensor

    def _scope_of_untold_head(self, names: Iterable[str], architecture: str | None) -> str:
        """The heads for next sentences, spans, tokens and classes all have this one name."""
        if any("cls/predictions/" in name for name in names):
            return "cls/seq_relationship/"
        if architecture not in self._SCOPES_OF_HEADS:
            message = (
                f"nothing tells what the head {self._UNTOLD_HEAD!r} is for; give --config "
                "architectures=BertForSequenceClassification, BertForTokenClassification or "
                "BertForQuestionAnswering"
            )
            raise self.family.misfit([message])
        return self._SCOPES_OF_HEADS[architecture]


class Transformers4(Dialect):
    """tf_model.h5, whose variables have the names of PyTorch's modules, spelt for Keras.

    For example, tf_bert_model/mlm___cls/layer_._0/kernel is cls.layer.0.weight, transposed.
    """

    why_dropped = "duplicate"
    _MODEL = re.compile(r"^(?:.*/)?tf_?(?:al)?(?:bert|electra|gpt2|m?t5)\w*/")
    _ROLES = re.compile(r"\.(?:kernel|gamma|embeddings)$")

    @property
    def settings_files(self) -> tuple[str, ...]:
        return ("config.json",)

    @property
    def gelu(self) -> None:
        return None

    def scopes_in(self, names: Collection[str]) -> list[str]:
        if not any("_._" in name for name in names):
            return []
        wanted = self.family.signature_in_transformers
        found = (name for name in names if self._in_pytorch(self.unscoped(name)) == wanted)
        return sorted({name.removesuffix(self.unscoped(name)) for name in found})

    def unscoped(self, name: str) -> str:
        return self._MODEL.sub("", name)

    def port(self, tensors: Tensors, architecture: str | None) -> dict[str, Ported]:
        found = {}
        for name, tensor in tensors.items():
            new, shape = self._in_pytorch(name), tensor.shape
            if name.endswith("/kernel") and len(shape) == 2:
                tensor = _turned(tensor, "i o -> o i")
            elif name.endswith("/bias") and len(shape) == 2 and shape[0] == 1:  # GPT-2's
                tensor = _turned(tensor, "1 o -> o")
            found[name] = Ported(new, tensor)
        if used := found.get("predictions/decoder/bias"):
            # ALBERT's head has two biases. PyTorch ties them, and TensorFlow adds only this one.
            found["predictions/decoder/bias"] = used._replace(name="predictions.bias")
            found.pop("predictions/bias", None)
        return found

    def _in_pytorch(self, name: str) -> str:
        name = re.sub(r"[^/]*___", "", name).replace("_._", ".").replace("/", ".")
        name = re.sub(r"\.beta$", ".bias", self._ROLES.sub(".weight", name))
        return name.replace("shared.shared.", "shared.")


def variable_names(source: TensorSet, among: Iterable[str]) -> dict[str, str]:
    """By key. A TF2 checkpoint's keys and a Keras file's are not the variables' names."""
    own = Variables.of(source).names
    return {key: (own.get(key) or keys.path_of(key)).removesuffix(":0") for key in among}


def recognise(names: Collection[str], family: str | None, file: str | None) -> Dialect:
    """The one model that the variables' names have. ``family`` is the user's choice, if any."""
    if family is not None and family not in FAMILIES:
        known = ", ".join(FAMILIES)
        raise InvalidArgumentError(f"there is no family {family!r}; choose from {known}")
    found = [each for each in _models_in(names) if family in (None, each.family.name)]
    if len(families := dict.fromkeys(each.family.name for each in found)) > 1:
        message = f"this has both {' and '.join(families)}; choose with --family"
        raise InvalidArgumentError(message, file=file)
    if len(found) > 1:
        scopes = " and ".join(repr(each.scope) for each in found)
        message = f"this has a {found[0].family.name} in each of the scopes {scopes}"
        raise InvalidArgumentError(message, file=file, advice="leave all but one out by --exclude")
    if found or family:
        return found[0] if found else Dialect(FAMILIES[str(family)])
    signs = ", ".join(f"{each.signature!r} ({each.name})" for each in FAMILIES.values())
    advice = (
        "`--to torch` exports any model that has its graph or its Keras configuration with it; "
        "port weights alone with `ckpt-inspect convert --rules FILE`"
    )
    raise UnsupportedError(f"this has none of {signs}", file=file, advice=advice)


def _models_in(names: Collection[str]) -> Iterator[Dialect]:
    of_albert = Dialect(FAMILIES["albert"]).scopes_in(names)
    for family in FAMILIES.values():
        for dialect in (Dialect, ModelGarden, Transformers4):
            for scope in dialect(family).scopes_in(names):
                if not (family.name == "bert" and scope in of_albert):  # ALBERT's scope is bert/
                    yield dialect(family, scope)


def _scopes(signature: str, names: Collection[str]) -> list[str]:
    ending = f"/{signature}"
    return sorted(name.removesuffix(signature) for name in names if f"/{name}".endswith(ending))


def _turned(tensor: LazyTensor, pattern: str) -> LazyTensor:
    return Rearrange(pattern, {}).apply([tensor])[0]
