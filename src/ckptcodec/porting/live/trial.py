"""Running the checkpoint's model and the live one on one random input, to compare their outputs.

This shows the differences that no comparison of their structures can: a softmax over another axis,
a flatten in another order, or anything in a ``forward`` that cannot be traced. The stored model
runs in NumPy. The live one runs with the values that it is about to be given, and keeps its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model.evaluation import NotComputableError, evaluate
from ckptcodec.model.nodes import Value, weights_in
from ckptcodec.model.reading import Model
from ckptcodec.porting.layers.flow import differ
from ckptcodec.porting.live.base import Run, Runner
from ckptcodec.porting.live.loaded_part import LoadedPart
from ckptcodec.porting.live.probes import OPEN_SIZES, Probe, layouts

_TOLERANCE = 2e-4  # of an output's largest element
_ROUNDING = 20  # times the stored model's own error in float32, which is allowed on top of that
_LEAST_PROBABILITY = 1e-6


class Verdict(NamedTuple):
    #: By the name of a live layer, or "the outputs". Empty if the two models agree.
    differences: dict[str, str]
    #: If they were not compared.
    why_not: str | None = None


def compare(model: Model, origins: Mapping[str, Sequence[str]], run: Runner) -> Verdict:
    """``origins`` has, for each live weight, the keys that it is made of."""
    why = ""
    try:
        part = LoadedPart(model, {key for keys in origins.values() for key in keys})
    except NotComputableError as error:
        return Verdict({}, f"the checkpoint's model cannot be run: {error}")
    is_open = any(None in (each.known_shape or ())[1:] for each in part.inputs)
    for size in OPEN_SIZES[: None if is_open else 1]:
        try:
            verdict = _Trial(part, Probe(part.inputs, part.nodes, size), origins).verdict(run)
        except NotComputableError as error:
            verdict = Verdict({}, f"the checkpoint's model cannot be run: {error}")
        if not verdict.why_not:
            return verdict
        why = why or verdict.why_not
    return Verdict({}, why)


class _Trial:
    def __init__(
        self, part: LoadedPart, probe: Probe, origins: Mapping[str, Sequence[str]]
    ) -> None:
        self._part, self._probe, self._origins = part, probe, origins
        self._stand_ins = {each: part.stand_ins(each) for each in part.outputs}
        self._wanted = {value for values in self._stand_ins.values() for value in values}
        layers = {node.outputs[0] for node in part.nodes if node.weights}
        self._arrays: dict[Value, Array] = {}
        #: For each call of a layer: its keys, and its result's size and mean magnitude.
        self._layers: list[tuple[set[str], int, float]] = []
        for value, array in evaluate(self._wanted | layers, probe.arrays):
            self._arrays |= {value: array} if value in self._wanted else {}
            if value in layers:
                keys = {node.attrs["key"] for node in weights_in(value.node.weights.values())}
                self._layers.append((keys, array.size, float(np.abs(array).mean())))
        if not any(np.isfinite(self._arrays[each]).any() for each in part.outputs):
            raise NotComputableError("it gives no finite output for a random input")
        #: The same values in float64. They are computed only if a run seems to disagree.
        self._precise: dict[Value, Array] = {}

    def verdict(self, run: Runner) -> Verdict:
        runs, why = [], ""
        for arrays in self._probe.forms(is_in_order=self._part.is_in_order):
            try:
                found = run(arrays)
            except Exception as error:  # it is the user's code, which may take other arguments
                shapes = ", ".join(str(list(each.shape)) for each in arrays)
                why = why or f"the model raises {type(error).__name__} for inputs of shape {shapes}"
                continue
            if self._agrees(found):
                return Verdict({})
            runs.append((found, arrays))
        if not (runs := [each for each in runs if each[0].outputs]):
            return Verdict({}, why or "the model returns no tensor")
        self._precise = dict(evaluate(self._wanted, self._probe.arrays, is_precise=True))
        if any(self._agrees(found) for found, _ in runs):
            return Verdict({})
        best, arrays = max(runs, key=lambda each: self._first_unlike_layer(each[0])[0])
        if not all(map(_are_same, best.outputs, run(arrays).outputs)):
            return Verdict({}, "the model gives other outputs at each call")
        return self._described(best)

    def _described(self, found: Run) -> Verdict:
        if layer := self._first_unlike_layer(found)[1]:
            why = "it is the first layer that gives other values than in the checkpoint's model"
            return Verdict({layer: f"for a random input, {why}"})
        if self._part.is_cut:
            return Verdict({}, "the model lacks the checkpoint's last layers, and ends otherwise")
        missed = next(v for v in self._part.outputs if v not in self._matched(found))
        wanted = self._arrays[missed]
        gaps = [np.abs(wanted - each).max() for each in _laid_out_like(wanted, found.outputs)]
        if not gaps:
            shapes = " and ".join(str(list(each.shape)) for each in found.outputs)
            return Verdict({"the outputs": f"shape {differ(list(wanted.shape), shapes)}"})
        why = f"they are up to {min(gaps):.2g} from those of the checkpoint's {missed.node.name!r}"
        return Verdict({"the outputs": f"for a random input, {why}"})

    def _agrees(self, found: Run) -> bool:
        matched, part = self._matched(found), self._part
        is_all_needed = part.is_marked and len(found.outputs) == len(part.outputs)
        return len(matched) == len(part.outputs) if is_all_needed else part.covers(matched)

    def _matched(self, found: Run) -> list[Value]:
        return [
            output
            for output, values in self._stand_ins.items()
            if any(
                self._is_close(value, each)
                for value in values
                for each in _laid_out_like(self._arrays[value], found.outputs)
            )
        ]

    def _is_close(self, value: Value, found: Array) -> bool:
        """Probabilities are compared as logarithms, or one near 1 would hide the others."""
        arrays = [found, self._arrays[value], self._precise.get(value, self._arrays[value])]
        with np.errstate(all="ignore"):
            if value.op == "Softmax":
                arrays = [np.log(np.maximum(each, _LEAST_PROBABILITY)) for each in arrays]
            found, wanted, precise = (np.asarray(each, np.complex128) for each in arrays)
            largest, error = (
                np.abs(each[np.isfinite(each)]).max(initial=0)
                for each in (wanted, wanted - precise)
            )
            room = _TOLERANCE * largest + _ROUNDING * error
            return np.allclose(found, wanted, rtol=0, atol=room, equal_nan=True)

    def _first_unlike_layer(self, found: Run) -> tuple[int, str | None]:
        """How many live layers agree with their stored ones before it, and its name."""
        count = 0
        for name, weights, size, magnitude in found.layers:
            own = {key for each in weights for key in self._origins.get(each, ())}
            stored = [m for keys, n, m in self._layers if own and own == keys and n == size]
            if stored and not any(math.isclose(magnitude, m, rel_tol=1e-3) for m in stored):
                return count, name
            count += bool(stored)
        return count, None


def _laid_out_like(wanted: Array, outputs: Sequence[Array]) -> Iterator[Array]:
    """The outputs that hold as many elements, in each way in which they may be meant."""
    places = np.arange(wanted.size).reshape(wanted.shape)
    for found in (each for each in outputs if each.size == wanted.size):
        for order in layouts(places) if wanted.ndim > 2 else [places]:
            shapes = [each.squeeze().shape for each in (order, found)]
            if shapes[0] == shapes[1] or len(shapes[0]) != len(shapes[1]):
                array = np.empty(wanted.size, found.dtype)
                array[order.reshape(-1)] = found.reshape(-1)
                yield array.reshape(wanted.shape)


def _are_same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, equal_nan=True)
