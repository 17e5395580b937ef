"""Which of a checkpoint's tensors go into an exported model, and whether it lacks any."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from ckptcodec.core import folding
from ckptcodec.errors import warn
from ckptcodec.object_graph.roles import Objects
from ckptcodec.porting.config import misfit
from ckptcodec.porting.families.base import Config, Family, Shapes
from ckptcodec.rules import applying, reading
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools import moving_averages
from ckptcodec.tools.inputs import Globs, select
from ckptcodec.variables import by_names as slots


class Weights:
    def __init__(self, family: Family, source: TensorSet, exclude: Globs, *, ema: bool) -> None:
        objects, found = Objects(source), slots.find(source)
        filtered = source.keys() - select([source], None, exclude)
        averages = moving_averages.by_variable(objects, filtered) if ema else {}
        # No family has a scalar weight, so those are steps, loss scales and the like.
        scalars = {key for key, tensor in source.items() if not tensor.shape}
        #: Why each of the source's keys that is left out is.
        self.dropped = (
            dict.fromkeys(found.doubtful, "unused")
            | dict.fromkeys(found.state | moving_averages.find(objects) | scalars, "training")
            | dict.fromkeys(filtered, "filtered")
        )

        kept = {key: source[averages.get(key, key)] for key in source if key not in self.dropped}
        left_out = {key: source[key] for key in self.dropped}
        applied = applying.apply(reading.read(family.name), kept, left_out=left_out)
        #: The new names, by the old.
        self.written = {use.sources[0]: use.targets[0] for use in applied.uses if use.rule}
        #: By their new names.
        self.tensors = {name: applied.tensors[name] for name in self.written.values()}
        self._family, self._kept = family, sorted(kept)

    def shapes(self) -> Shapes:
        return {name: tensor.shape for name, tensor in self.tensors.items()}

    def commonest_type(self) -> str:
        return Counter(tensor.dtype.name for tensor in self.tensors.values()).most_common(1)[0][0]

    def fit(self, config: Config) -> None:
        """Keep exactly those that the model of this configuration loads, or raise."""
        wanted = self._family.weights(config)
        if reasons := list(self._faults(wanted)):
            raise misfit(self._family, reasons)
        self.written = {key: name for key, name in self.written.items() if name in wanted}
        self.tensors = {name: self.tensors[name] for name in wanted}
        self.dropped |= {key: "unused" for key in self._kept if key not in self.written}
        if unused := sorted(key for key, why in self.dropped.items() if why == "unused"):
            model = config["architectures"][0]
            warn(f"{model} has no use for these, so they are left out: {folding.listed(unused)}")

    def _faults(self, wanted: Shapes) -> Iterator[str]:
        found = self.shapes()
        if missing := [name for name in wanted if name not in found]:
            yield f"the checkpoint has nothing for {folding.listed(missing)}"
        if extra := [key for key in self._kept if self._is_extra(key, wanted)]:
            yield f"the model has no place for {folding.listed(extra)}; --exclude leaves them out"
        mismatched = defaultdict(list)
        for name, shape in wanted.items():
            if found.get(name, shape) != shape:
                mismatched[found[name], shape].append(name)
        for (has, needs), names in mismatched.items():
            yield f"the shape is {list(has)}, but should be {list(needs)}: {folding.listed(names)}"

    def _is_extra(self, key: str, wanted: Shapes) -> bool:
        """A head can be left out. Without a weight inside it, the model would be another."""
        if key not in self.written:
            return key.startswith(self._family.scopes)
        name = self.written[key]
        return name not in wanted and not name.startswith(self._family.spare)
