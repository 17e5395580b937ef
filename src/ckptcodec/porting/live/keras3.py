"""A Keras 3 model, which is filled by the best that the checkpoint has.

That is its configuration, which says how the layers are connected. Failing that it is the object
graph or the structure of one of Keras's files, and last the variables' paths.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from ckptcodec.core import folding
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.errors import CheckpointError, InvalidArgumentError, warn
from ckptcodec.model import ops
from ckptcodec.model.graph import graph_beside
from ckptcodec.model.keras_config import Layer as Config
from ckptcodec.model.keras_model import lone_layers_by_key
from ckptcodec.model.nodes import weights_in
from ckptcodec.model.reading import has_model, keras_model_of
from ckptcodec.porting.layers.flow import Layer
from ckptcodec.porting.layers.partners import Partners, is_default_name
from ckptcodec.porting.live import keras_checks, keras_flow, keras_running
from ckptcodec.porting.live.base import Findings, Pairing, Runner, Source, Weight
from ckptcodec.porting.live.keras_checks import NAME_THEM
from ckptcodec.porting.live.keras_file_walk import FileWalk, from_cudnn
from ckptcodec.porting.live.keras_flow import STATE, KerasFlow, KerasLayer, variables_of
from ckptcodec.porting.live.keras_graph import OLDER_NAMES, GraphWalk, attributes_of
from ckptcodec.porting.live.keras_lists import Lists
from ckptcodec.tensors.derived import Computed
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import KerasFacts, TensorSet
from ckptcodec.variables import keys
from ckptcodec.variables.table import Variables


class _Converted(Computed):
    def __init__(self, like: LazyTensor, shape: tuple[int, ...], make: Callable[[], Array]) -> None:
        self.dtype, self.shape, self._make = like.dtype, shape, make

    def _compute(self) -> Array:
        return self._make()


class KerasModel:
    follows_graph = True
    arguments: Sequence[str] = ()

    def __init__(self, model: Any, keras: Any) -> None:
        if not model.weights:
            raise InvalidArgumentError("the model has no weights yet; build it, or call it once")
        self._model, self._keras = model, keras
        self._variables: dict[str, Any] = {}
        counts: Counter[str] = Counter()
        for variable in model.weights:
            counts[variable.path] += 1
            number = f" #{counts[variable.path]}" if counts[variable.path] > 1 else ""
            self._variables[variable.path + number] = variable
        self._names = {id(variable): name for name, variable in self._variables.items()}
        described = keras_flow.of_live_model(model, self._names, keras)
        self._flow = described[0] if described else None
        self._live = described[1] if described else {}
        self._stored: KerasFlow | None = None
        # By the ids of variables.
        self._found: dict[int, str] = {}
        self._converted: dict[int, LazyTensor] = {}
        self._unsettled: dict[int, str] = {}
        self._spare: set[str] = set()
        self._vocabularies: list[tuple[Any, list[Any]]] = []

    def pair(self, source: Source) -> Pairing:
        tensors, has_rules = source.tensors, source.rules is not None
        self._stored = _stored_flow(source.stored)
        self._spare = {key for key in tensors if "/states/" in key}  # which a SavedModel keeps
        lists = Lists(self._is_series, by_position=has_rules)
        is_network = isinstance(self._model, self._keras.Sequential | self._keras.Function)
        if not is_network and (self._stored or _is_of_a_network(source.stored)):
            lists.unordered = set(map(id, getattr(self._model, "layers", ())))
        if self._stored and self._flow and not has_rules:
            self._by_connections(self._stored, self._flow, tensors, lists)
        else:
            self._by_structure(tensors, lists, has_rules=has_rules)
            self._convert_cudnn(tensors)
            if tensors.keras and _is_theanos(tensors.keras):
                self._leave_out_convolutions(lists)
        for layer in _layers_in(self._model, self._keras):
            if why := lists.unsettled.get(id(layer)):
                self._unsettled |= dict.fromkeys(map(id, layer.weights), why)
        for layer in lists.doubtful:
            self._keep_only_misfits(layer, tensors)
        weights = {
            name: Weight(
                tuple(each.shape),
                each.dtype,
                self._found.get(id(each)),
                each.name == STATE,
                self._converted.get(id(each)),
            )
            for name, each in self._variables.items()
        }
        return Pairing(weights, frozenset(self._spare))

    def check(self, source: Source, loaded: Mapping[str, str]) -> Findings:
        origins = {name: source.origins(key) for name, key in loaded.items()}
        connected = self._live.values() if self._stored else ()
        seen = {id(part) for x in connected for part in (x, getattr(x, "cell", None))}
        layers = (x for x in _layers_in(self._model, self._keras) if id(x) not in seen)
        made_of = ((x, origins.get(self._names.get(id(x.weights[0]), ""), ())) for x in layers)
        saved = _saved_layers(source.stored)
        lone = dict(keras_checks.of_lone_layers(self._stored, saved, made_of, self._keras))
        if not (self._stored and self._flow):
            return Findings(lone)
        checks = keras_checks.Checks(self._stored, self._flow, origins)
        found = checks.differences()
        self._vocabularies, faults = checks.vocabularies(source.stored, self._live)
        return Findings(lone | faults | found)

    def explain(self, source: Source, missing: list[str]) -> dict[str, str]:
        found = {name: self._unsettled.get(id(self._variables[name])) for name in missing}
        return {name: why for name, why in found.items() if why}

    def runner(self, values: Mapping[str, Array]) -> Runner | None:
        layers = _layers_in(self._model, self._keras)
        is_precise = all(each.compute_dtype in ("float32", "float64") for each in layers)
        pairs = [(self._variables[name], each) for name, each in values.items()]
        runner = partial(keras_running.run, self._model, layers, self._names, pairs, self._keras)
        return runner if is_precise else None

    def assign(self, values: Mapping[str, Array]) -> None:
        for layer, tokens in self._vocabularies:
            layer.set_vocabulary(tokens)
        for name, array in values.items():
            self._variables[name].assign(array)
        keras_running.finalize(_layers_in(self._model, self._keras))

    def _by_connections(
        self, ours: KerasFlow, theirs: KerasFlow, tensors: TensorSet, lists: Lists
    ) -> None:
        partners = Partners(ours, theirs)
        partners.by_own_names(of_any_shape=True)
        partners.by_structure()
        certain = set(partners.pairs)
        partners.by_position()
        for old, new in partners.pairs.items():
            self._add_layer(ours, _typed(old), _typed(new), tensors, lists)
            lists.doubtful += [] if old in certain else [self._live[_typed(new).config]]
        for stored, live in partners.unsettled():
            names = folding.listed(layer.name for layer in stored)
            why = f"nothing tells which of the checkpoint's {names} is its layer; {NAME_THEM}"
            lists.unsettled |= {id(self._live[_typed(layer).config]): why for layer in live}

    def _add_layer(
        self, flow: KerasFlow, old: KerasLayer, new: KerasLayer, tensors: TensorSet, lists: Lists
    ) -> None:
        parts = old.parts(), new.parts()
        has_roles = all(w.role for side in parts for part in side for w in part.weights)
        if not has_roles or len(parts[0]) != len(parts[1]):
            self._found |= self._of_custom(flow, old, self._live[new.config], tensors, lists)
            return
        for stored, live in zip(*parts, strict=True):
            weights = flow.weights_of(stored)
            for name, role, _ in live.weights:
                variable, value = id(self._variables[name]), weights.get(role)
                if isinstance(value, str):
                    self._found |= {variable: value} if value in tensors else {}
                elif value is not None:
                    first, *others = (node.attrs["key"] for node in weights_in([value]))
                    made = _Converted(tensors[first], value.shape, partial(ops.array_of, value))
                    self._found[variable], self._converted[variable] = first, made
                    self._spare.update(others)

    def _of_custom(
        self, flow: KerasFlow, old: KerasLayer, layer: Any, tensors: TensorSet, lists: Lists
    ) -> dict[int, str]:
        """What a layer's weights are for is not known, so they pair as its attributes do."""
        if not (own := [key for key in old.stored_keys() if key in tensors]):
            return {}
        if not tensors.keras:
            walk = GraphWalk(Variables.of(tensors), self._keras, lists)
            found = walk.keys_among(layer, own)
            self._spare |= walk.of_metrics
            return found
        files = FileWalk(tensors, self._keras, lists)
        if tensors.keras.listed:
            return files.in_group(layer, [key for key in tensors.keras.listed if key in own])
        scopes = {each: scope for scope, each in files.scopes.of_layers(flow.model.network)}
        return files.in_scope(layer, scopes[old.config])

    def _by_structure(self, tensors: TensorSet, lists: Lists, *, has_rules: bool) -> None:
        table = Variables.of(tensors)
        if table.graph is not None:
            walk = GraphWalk(table, self._keras, lists)
            self._found, is_root = walk.keys_of(self._model)
            self._spare |= walk.of_metrics
            if not is_root:  # a number beside the model is a best loss or the like
                self._spare |= {key for key in tensors if not tensors[key].shape}
        elif tensors.keras and table.is_told:
            self._found = FileWalk(tensors, self._keras, lists).keys_of(self._model)
        if not (self._found or lists.unsettled):
            self._found = self._by_path(table, trusts_numbers=has_rules)

    def _convert_cudnn(self, tensors: TensorSet) -> None:
        """Without a configuration, its bias of twice the length gives it away."""
        cells = self._keras.layers.LSTMCell | self._keras.layers.GRUCell
        for cell in (x for x in _layers_in(self._model, self._keras) if isinstance(x, cells)):
            found = [tensors.get(self._found.get(id(each), "")) for each in cell.weights]
            shapes = [tuple(each.shape) for each in cell.weights]
            stored = [each for each in found if each is not None]
            if [each.shape for each in stored] == [*shapes[:2], (2 * shapes[0][1],)]:
                has_two = isinstance(cell, self._keras.layers.GRUCell)
                shapes[2] = (*[2] * has_two, shapes[0][1])
                for i, variable in enumerate(cell.weights):
                    make = partial(_one_from_cudnn, stored, i)
                    self._converted[id(variable)] = _Converted(stored[i], shapes[i], make)

    def _leave_out_convolutions(self, lists: Lists) -> None:
        why = "Theano flips its kernels; load the file that model.save() wrote, which says how"
        for layer in _layers_in(self._model, self._keras):
            if hasattr(layer, "kernel_size"):
                lists.unsettled[id(layer)] = why
                for variable in layer.weights:
                    self._found.pop(id(variable), None)

    def _keep_only_misfits(self, layer: Any, tensors: TensorSet) -> None:
        """A layer that may be the wrong one is paired only to report how its shapes differ."""
        if isinstance(layer, self._keras.Model):
            return
        variables = variables_of(layer)
        given = {
            id(v): self._converted.get(id(v)) or tensors.get(self._found.get(id(v), ""))
            for v in variables
        }
        fitting = [id(v) for v in variables if (t := given[id(v)]) and t.shape == tuple(v.shape)]
        for variable in fitting if len(fitting) < len(variables) else ():
            del self._found[variable]

    def _is_series(self, layers: list[Any]) -> bool:
        """In the model that has them, which may be nested in another."""
        models = (
            x for x in _layers_in(self._model, self._keras) if isinstance(x, self._keras.Model)
        )
        owner = next((x for x in models if set(map(id, layers)) <= set(map(id, x.layers))), None)
        if isinstance(owner, self._keras.Sequential):
            return True
        flow, _ = keras_flow.of_live_model(owner, self._names, self._keras) or (None, None)
        if flow is None:
            return False
        firsts = [flow.by_key.get(self._names[id(x.weights[0])]) for x in layers]
        units: list[Layer] = [each for each in firsts if each]
        return len(units) == len(layers) and flow.in_series(units) == units

    def _by_path(self, table: Variables, *, trusts_numbers: bool) -> dict[int, str]:
        """Either side may have more scopes in front, so the longest common ending decides."""
        theirs, ours = defaultdict(set), defaultdict(set)
        for key in table.tensors:
            if table[key].kind == "weight" or not table.is_told:
                for name in filter(None, (keys.path_of(key), table[key].name)):
                    for ending in _endings(name.removesuffix(":0")):
                        theirs[ending].add(key)
                        for new, old in OLDER_NAMES.items():
                            theirs[ending.replace(f"/{old}", f"/{new}")].add(key)
        for variable in self._variables.values():
            for ending in _endings(variable.path):
                ours[ending].add(id(variable))
        series = [_default_names(side) for side in (ours, theirs)]
        found = {}
        for variable in self._variables.values():
            shared = next((each for each in _endings(variable.path) if each in theirs), None)
            if not shared or not len(theirs[shared]) == len(ours[shared]) == 1:
                continue
            stem = _stem(shared.partition("/")[0])
            if trusts_numbers or series[0][stem] == series[1][stem]:
                (found[id(variable)],) = theirs[shared]
            else:
                self._unsettled[id(variable)] = (
                    f"the two sides number their layers differently: the checkpoint has "
                    f"{folding.listed(series[1][stem])}; {NAME_THEM}"
                )
        return found


def _typed(layer: Layer) -> KerasLayer:
    return cast("KerasLayer", layer)


def _stored_flow(tensors: TensorSet) -> KerasFlow | None:
    try:
        model = keras_model_of(tensors) if has_model(tensors) else None
        return model and KerasFlow(model, tensors)
    except CheckpointError as error:
        warn(f"the model is not used, only its weights: {error}")
        return None


def _saved_layers(tensors: TensorSet) -> dict[str, Config]:
    with suppress(CheckpointError):  # _stored_flow has warned
        if graph := graph_beside(tensors, frozen_too=False):
            return lone_layers_by_key(graph, tensors)
    return {}


def _is_of_a_network(tensors: TensorSet) -> bool:
    """Whether a file of weights shows that a Sequential or a functional model wrote it."""
    if graph := Variables.of(tensors).graph:
        return any("layer_with_weights-0" in each for each in graph.children[:1])
    listed = tensors.keras.listed.values() if tensors.keras else ()
    return any(name.startswith(group.removeprefix("model_weights/")) for group, name in listed)


def _is_theanos(facts: KerasFacts) -> bool:
    """Keras 1 does not record its back end, but only TensorFlow's names end in ":0"."""
    if backend := facts.attributes.get("", {}).get("backend"):
        return bool(backend == "theano")
    return bool(facts.listed) and not any(name.endswith(":0") for _, name in facts.listed.values())


def _one_from_cudnn(stored: Sequence[LazyTensor], position: int) -> Array:
    return from_cudnn([each.read_all() for each in stored])[position]


def _stem(name: str) -> str:
    return name.rstrip("0123456789").removesuffix("_")


def _default_names(endings: Mapping[str, object]) -> defaultdict[str, set[str]]:
    """Such as dense and dense_1, by what they have in common."""
    found = defaultdict(set)
    for scope in {ending.partition("/")[0] for ending in endings if "/" in ending}:
        if is_default_name(scope):
            found[_stem(scope)].add(scope)
    return found


def _endings(name: str) -> list[str]:
    """The longest first. A variable's last name alone, such as kernel, would tell nothing."""
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(max(1, len(parts) - 1))]


def _layers_in(model: Any, keras: Any) -> list[Any]:
    values, seen = [model], {id(model)}
    for value in values:
        if isinstance(value, keras.Layer):
            value = attributes_of(value)
        parts = value.values() if isinstance(value, dict) else value
        for part in parts:
            if isinstance(part, keras.Layer | list | tuple | dict) and id(part) not in seen:
                seen.add(id(part))
                values.append(part)
    return [value for value in values if isinstance(value, keras.Layer) and value.weights]
