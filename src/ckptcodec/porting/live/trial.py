"""Running the checkpoint's model and the live one on random inputs, to compare their outputs.

This shows the differences that no comparison of their structures can: a softmax over another axis,
a flatten in another order, or anything in a ``forward`` that cannot be traced. The stored model
runs in NumPy. The live one runs with the values that it is about to be given, and keeps its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.model.evaluation import NotComputableError, evaluate
from ckptcodec.model.nodes import Value
from ckptcodec.model.reading import Model
from ckptcodec.porting.layers.flow import differ
from ckptcodec.porting.live.base import Outputs, Runner
from ckptcodec.porting.live.loaded_part import LoadedPart, keys_of
from ckptcodec.porting.live.probes import OPEN_SIZES, Form, Probe, are_same, layouts

_TOLERANCE = 2e-4  # of an output's spread about its mean, plus a tenth of its largest element
_ROUNDING = 20  # times the stored model's own error in float32, which is allowed on top of that
_LEAST_PROBABILITY = 1e-6
_AS_ZERO = 1e-12  # a saturated sigmoid is 0 by one formula, and only tiny by another
_CUT = "the model lacks the checkpoint's last layers, so its outputs were not compared"
_TIME_FIRST = "the model takes time first, and the checkpoint's the batch; set batch_first=True"
_END_PADDING = (
    "the model gives the checkpoint's outputs only for sequences that are padded at the end, "
    "and Keras's pad_sequences pads the start by default"
)


class Verdict(NamedTuple):
    #: By the name of a live layer, "the inputs" or "the outputs". Empty if the two models agree.
    differences: dict[str, str]
    #: What has not been compared, and why.
    gap: str | None = None


class _Call(NamedTuple):
    """Of a layer. Its result's size and magnitudes are the same in any layout."""

    name: str
    keys: frozenset[str]
    size: int
    #: The mean and the largest.
    magnitudes: tuple[float, float]

    @classmethod
    def of(cls, name: str, keys: frozenset[str], result: Array) -> _Call:
        sizes = np.abs(result)
        return cls(name, keys, sizes.size, (float(sizes.mean()), float(sizes.max(initial=0))))


def not_run(why: object) -> Verdict:
    return Verdict({}, f"the two models were not run: {why}")


def compare(model: Model, origins: Mapping[str, Sequence[str]], run: Runner | None) -> Verdict:
    """``origins`` has, for each live weight, the keys that it is made of."""
    if run is None:
        return not_run("the model computes in 16 bits")
    errors = []
    try:
        part = LoadedPart(model, {key for keys in origins.values() for key in keys})
        is_open = any(None in (each.known_shape or ())[1:] for each in part.inputs)
        for size in OPEN_SIZES[: None if is_open else 1]:
            try:
                return _Comparison(part, origins, run, size).verdict()
            except NotComputableError as error:
                errors.append(error)
    except NotComputableError as error:
        errors.append(error)
    return not_run(errors[0])


class _Comparison(NamedTuple):
    part: LoadedPart
    origins: Mapping[str, Sequence[str]]
    run: Runner
    open_size: int

    def verdict(self) -> Verdict:
        """The usual input shows which form the live model takes. It gets the others in that."""
        part, make = self.part, partial(Probe, self.part.inputs, self.part.nodes, self.open_size)
        usual = make()
        forms = list(usual.forms(is_in_order=part.is_in_order))
        number = self._agreeing(usual, forms, "a random input")
        if isinstance(number, Verdict):
            return number

        def difference(probe: Probe, words: str) -> Verdict | None:
            form = list(probe.forms(is_in_order=part.is_in_order))[number]
            with suppress(NotComputableError):  # either model may take only the usual numbers
                found = None if probe.is_like(usual) else self._agreeing(probe, [form], words)
                return found if isinstance(found, Verdict) and found.differences else None
            return None

        if found := difference(make("large"), "an input with large and negative numbers"):
            return found
        if forms[number].has_time_first:
            return Verdict({"the inputs": _TIME_FIRST})
        if difference(make("padded at the start"), ""):
            return Verdict({"the inputs": _END_PADDING})
        gap = _CUT if part.is_cut else None
        if part.fault:
            where = f"{part.fault.kind} at {part.fault.name!r}"
            gap = f"from the checkpoint's {where} to the next layer, nothing was compared"
        return Verdict({}, gap)

    def _agreeing(self, probe: Probe, forms: Sequence[Form], words: str) -> int | Verdict:
        """The number of the first form in which the two models agree, or else how they differ."""
        part, trials, errors, stored = self.part, dict[int, _Trial](), [], None
        for number, (arrays, _) in enumerate(forms):
            if any(are_same(arrays, each.arrays) for each in forms[:number]):
                continue
            live = _LiveRun(part, self.origins)
            try:
                live.outputs = self.run(arrays, live.note)
            except Exception as error:  # it is the user's code, which may take other arguments
                shapes, kind = ", ".join(str(list(x.shape)) for x in arrays), type(error).__name__
                errors.append(f"the model raises {kind} for inputs of shape {shapes}")
                continue
            if not live.outputs:
                raise NotComputableError("the model returns no tensor")
            if part.fault and not live.can_resume(probe.batch):
                raise NotComputableError(f"the checkpoint's {part.fault.kind} cannot be computed")
            if stored is None or part.resumed:
                stored = _StoredRun(part, {**probe.arrays, **live.resumed})
            trials[number] = _Trial(part, stored, live)
            if trials[number].agrees():
                return number
        if not trials:
            raise NotComputableError(errors[0])
        if probe.kind == "large" and any(each.overflows() for each in trials.values()):
            raise NotComputableError("one of the models overflows")
        for each in {trial.stored for trial in trials.values()}:
            each.measure_rounding()
        for number in (number for number, trial in trials.items() if trial.agrees()):
            return number
        if part.inputs[1:]:
            words += f" (in the order {', '.join(repr(each.node.name) for each in part.inputs)})"
        return max(trials.values(), key=lambda each: each.first_unlike_layer()[0]).described(words)


class _LiveRun:
    def __init__(self, part: LoadedPart, origins: Mapping[str, Sequence[str]]) -> None:
        self._origins, self._resumed = origins, {keys_of(node): node for node in part.resumed}
        self.outputs: Outputs = []
        self.calls: list[_Call] = []
        #: The results of the layers at which the stored model resumes, in TensorFlow's layout.
        self.resumed: dict[Value, Array] = {}

    def note(self, name: str, weights: Sequence[str], result: Array, axis: int) -> None:
        keys = frozenset(key for each in weights for key in self._origins.get(each, ()))
        self.calls.append(_Call.of(name, keys, result))
        if node := self._resumed.get(keys):
            stored = 1 if node.attrs.get("channels_first") else node.attrs.get("axis", -1)
            self.resumed[node.outputs[0]] = np.moveaxis(result, axis, stored).copy()

    def can_resume(self, batch: int) -> bool:
        """Not if a layer is called for each step of a sequence, or takes its steps first."""
        counts = Counter(call.keys for call in self.calls)
        is_once = all(counts[keys] == 1 for keys in self._resumed)
        return is_once and all(len(each) == batch for each in self.resumed.values())


class _StoredRun:
    def __init__(self, part: LoadedPart, inputs: Mapping[Value, Array]) -> None:
        self._inputs = inputs
        self.stand_ins = {each: part.stand_ins(each) for each in part.outputs}
        self._wanted = {value for values in self.stand_ins.values() for value in values}
        self.arrays: dict[Value, Array] = {}
        self.calls: list[_Call] = []
        layers = {node.outputs[0] for node in part.layers}
        for value, array in evaluate(self._wanted | layers, inputs):
            self.arrays |= {value: array} if value in self._wanted else {}
            self.calls += [_Call.of("", keys_of(value.node), array)] if value in layers else []
        if not all(np.isfinite(self.arrays[each]).any() for each in part.outputs):
            raise NotComputableError("the checkpoint's model gives NaN for a random input")
        self._precise = self.arrays

    def measure_rounding(self) -> None:
        """Some models magnify it. This takes a second run, so it waits for a disagreement."""
        self._precise = dict(evaluate(self._wanted, self._inputs, is_precise=True))

    def matches(self, output: Value, outputs: Sequence[Array]) -> bool:
        return any(
            self._is_close(value, each)
            for value in self.stand_ins[output]
            for each in _laid_out_like(self.arrays[value], outputs)
        )

    def _is_close(self, value: Value, found: Array) -> bool:
        """Probabilities are compared as logarithms, or one near 1 would hide the others."""
        arrays = [found, self.arrays[value], self._precise[value]]
        with np.errstate(all="ignore"):
            if value.op == "Softmax":
                arrays = [np.log(np.maximum(each, _LEAST_PROBABILITY)) for each in arrays]
            found, wanted, precise = (np.asarray(each, np.complex128) for each in arrays)
            finite = wanted[np.isfinite(wanted)]
            spread, largest, error = (
                np.abs(each[np.isfinite(each)]).max(initial=0)
                for each in (finite - finite.sum() / max(1, finite.size), finite, wanted - precise)
            )
            room = _TOLERANCE * (spread + largest / 10) + _ROUNDING * error + _AS_ZERO
            return np.allclose(found, wanted, rtol=0, atol=room, equal_nan=True)


class _Trial(NamedTuple):
    part: LoadedPart
    stored: _StoredRun
    live: _LiveRun

    def agrees(self) -> bool:
        part, missed = self.part, self._missed()
        if missed and len(self.live.outputs) == part.count:
            return False
        if part.fault:  # then the outputs say nothing of what comes before it
            is_ended = len(missed) < len(part.outputs) or not missed
            return is_ended and not self.first_unlike_layer()[1]
        return part.covers([each for each in part.outputs if each not in missed])

    def overflows(self) -> bool:
        found = self.live.outputs
        arrays = (
            *(found.values() if isinstance(found, dict) else found),
            *self.stored.arrays.values(),
        )
        return not all(np.isfinite(each).all() for each in arrays)

    def described(self, words: str) -> Verdict:
        if layer := self.first_unlike_layer()[1]:
            why = "it is the first layer that gives other values than in the checkpoint's model"
            return Verdict({layer: f"for {words}, {why}"})
        if self.part.is_cut:
            return Verdict({}, _CUT)
        missed = self._missed()[0]
        outputs = self.part.meant_for(missed, self.live.outputs)
        wanted = self.stored.arrays[missed]
        gaps = [np.abs(wanted * 1.0 - each).max() for each in _laid_out_like(wanted, outputs)]
        if not gaps:
            shapes = " and ".join(str(list(each.shape)) for each in outputs)
            return Verdict({"the outputs": f"shape {differ(list(wanted.shape), shapes)}"})
        why = f"they differ by {min(gaps):.2g} from those of the checkpoint's {missed.node.name!r}"
        return Verdict({"the outputs": f"for {words}, {why}"})

    def _missed(self) -> list[Value]:
        part, found = self.part, self.live.outputs
        return [v for v in part.outputs if not self.stored.matches(v, part.meant_for(v, found))]

    def first_unlike_layer(self) -> tuple[int, str | None]:
        """How many live layers agree with their stored ones before it, and its name."""
        count = 0
        for name, keys, size, magnitudes in (call for call in self.live.calls if call.keys):
            stored = [c.magnitudes for c in self.stored.calls if (c.keys, c.size) == (keys, size)]
            if stored and not any(np.allclose(magnitudes, m, 1e-3, _AS_ZERO, True) for m in stored):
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
