"""Writing a checkpoint as a folder that transformers loads."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from ckptcodec.core import folding
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import (
    warn,
)
from ckptcodec.porting import config as configs
from ckptcodec.porting import families
from ckptcodec.porting.config import Settings, misfit
from ckptcodec.porting.export_folder import write_folder
from ckptcodec.porting.export_report import ExportReport
from ckptcodec.porting.families.base import Config, Family, Shapes
from ckptcodec.porting.tokenizer import Tokenizer
from ckptcodec.rules import reading
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.transform.applying_rules import apply_rules
from ckptcodec.transform.plan import Plan
from ckptcodec.variables.table import Filter, Globs


def to_transformers(
    given: TensorSet,
    target: StorePath,
    family: str | None,
    config: Settings | list[Settings] | None,
    *,
    tokenizer: AnyPath | None,
    exclude: Globs,
    ema: bool,
    progress: Progress | None,
    storage_options: StorageOptions,
) -> ExportReport:
    """``config`` adds to the settings beside the checkpoint."""
    chosen = families.choose(given, family)
    sources = configs.resolved(chosen, config, storage_options)
    stated = configs.gather(chosen, given.path, sources)
    vocabulary = Tokenizer(
        chosen,
        None if tokenizer is None else resolve(tokenizer, storage_options),
        [each for each in (given.path, *sources) if isinstance(each, StorePath)],
    )
    weights = Weights(chosen, given, exclude, ema=ema)
    final = configs.configure(chosen, stated, weights.shapes(), vocabulary.files)
    weights.fit(final)
    final.setdefault("dtype", weights.commonest_type())
    of_tokenizer = vocabulary.settings(final)
    files = {"config.json": configs.encode(final)} | vocabulary.contents(of_tokenizer)

    vocabulary.require_no_rival_in(target)
    return ExportReport(
        path=str(target),
        to="transformers",
        family=chosen.name,
        config=final,
        tokenizer_config=of_tokenizer,
        files=write_folder(target, weights.tensors, files, given, progress),
        written=weights.written,
        dropped=dict(sorted(weights.dropped.items())),
        nbytes=sum(tensor.nbytes for tensor in weights.tensors.values()),
    )


class Weights:
    def __init__(self, family: Family, source: TensorSet, exclude: Globs, *, ema: bool) -> None:
        plan = Plan(source, keeps_graph=False)
        plan.select(Filter(exclude=exclude))
        if ema:
            plan.use_averages()
        # No family has a scalar weight, so those are steps, loss scales and the like.
        weights = {key for key in plan.variables.weights() if source[key].shape}
        plan.drop([key for key in source if key not in weights], "training")
        plan.drop(plan.variables.doubtful_slots(), "unused")
        #: Why each of the source's keys that is left out is.
        self.dropped = {
            k: "training" if why == "average" else why for k, why in plan.dropped.items()
        }
        self._family, self._kept = family, list(plan.names)

        apply_rules(plan, reading.read(family.name))
        tensors = plan.tensors()
        #: The new names, by the old.
        self.written = {each.sources[0]: each.targets[0] for each in plan.applications}
        #: By their new names.
        self.tensors = {name: tensors[name] for name in self.written.values()}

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
