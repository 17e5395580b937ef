"""Copying a checkpoint into another format, and filtering, renaming or changing it on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypedDict

from ckptcodec.core import text
from ckptcodec.core.dtypes import BY_NAME, STRING, DType
from ckptcodec.core.regions import Shape
from ckptcodec.engine import jobs, saving
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Progress
from ckptcodec.engine.shards import on_executor
from ckptcodec.engine.target import FormatName, Target, obstacle_to
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.model import targets
from ckptcodec.numerics import numbers
from ckptcodec.rules import reading
from ckptcodec.rules.reading import Rules
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors import arrays
from ckptcodec.tensors.cast import Casts
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.slices import SmallTensors
from ckptcodec.tensors.tally import Tally
from ckptcodec.tools import output
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.transform import renaming
from ckptcodec.transform.applying_rules import apply_rules, loses_values
from ckptcodec.transform.plan import Plan
from ckptcodec.variables.table import Filter, Globs


class Change(TypedDict):
    #: The rule's number in its file, or None for a tensor that no rule took.
    rule: int | None
    old: dict[str, Shape]
    new: dict[str, Shape]


@dataclass(frozen=True)
class ConvertReport:
    #: Opens the new checkpoint; after a dry run, where that would be.
    path: str
    format: str
    #: The new name of each tensor that was written, by its old one; if it was split, the first.
    written: dict[str, str]
    #: Why each of the others was not: "filtered", "optimizer", "duplicate", "average",
    #: "rule", "unmatched" or "unsupported".
    dropped: dict[str, str]
    #: The size of the arrays written, and of the optimizer's that were not.
    nbytes: int
    stripped_bytes: int
    #: By old name, how many values were too large for the type that they were cast to.
    overflows: dict[str, int]
    #: With rules, the old and new names and shapes of all that was written.
    changes: list[Change] = field(default_factory=list)


def convert(
    source: Tensors,
    target: AnyPath,
    format: FormatName | None = None,
    include: Globs = None,
    exclude: Globs = None,
    rename: renaming.Rename | None = None,
    cast: object = None,
    strip_optimizer: bool = False,
    *,
    readable_names: bool = False,
    skip_unsupported: bool = False,
    shards: int = 1,
    dry_run: bool = False,
    overwrite: Overwrite = None,
    progress: Progress | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
    rules: Rules | None = None,
    reverse: bool = False,
    ema: bool = False,
    metadata: Mapping[str, str] | None = None,
    state_file: bool = False,
    allow_overflow: bool = False,
) -> ConvertReport:
    """Copy ``source`` to ``target`` a piece at a time, and report what became of each tensor.

    The steps come in this order. ``include`` and ``exclude`` are globs that pick tensors.
    ``strip_optimizer`` drops an optimizer's state, and ``ema`` gives each weight its moving
    average. ``readable_names`` replaces keys with the variables' own names. ``rename`` is a
    mapping, a function, a ``(pattern, replacement)`` or a list of those. ``rules`` rename and
    reshape, backwards with ``reverse``. ``cast`` is a type for the floating tensors, and is refused
    if a finite value would overflow it, unless ``allow_overflow``.

    ``format``, ``shards`` and ``overwrite`` are as in ``save``, but a TensorFlow source keeps
    its format by default. A conversion in place that loses something needs ``overwrite=True``.
    ``skip_unsupported`` leaves out what the format cannot hold. ``metadata`` is added to a
    safetensors target, and ``state_file`` names the result in its folder's ``checkpoint`` file.
    ``dry_run`` makes every check, and writes nothing.
    """
    wanted = _floating_type(cast)
    rule_set = reading.read_if_given(rules, reverse, storage_options)
    with opened(source, storage_options) as given:
        path = resolve(target, storage_options)
        chosen = output.target_for(
            given,
            path,
            format,
            shards=shards,
            overwrite=overwrite,
            metadata=metadata,
            state_file=state_file,
        )
        plan = Plan(given, keeps_graph=not obstacle_to(chosen.format, OBJECT_GRAPH, STRING))
        plan.select(Filter(include, exclude))
        if strip_optimizer:
            plan.strip_optimizer(uses_averages=ema)
        if ema:
            plan.use_averages()
        if readable_names:
            plan.use_labels()
        if rename is not None:
            renaming.rename(plan, rename)
        if rule_set:
            apply_rules(plan, rule_set)

        overflows: Tally[str] = Tally()

        def result() -> TensorSet:
            return Casts(plan.tensors(), wanted, overflows) if wanted else plan.tensors()

        tensors = result()
        if unsupported := output.unsupported(chosen, tensors, skip_unsupported):
            plan.drop_results(unsupported, "unsupported")
            tensors = result()
        is_cast = isinstance(tensors, Casts) and tensors.changes_any()
        chosen.require_source_kept(given.all_files, _losses(plan, chosen, is_cast))
        stripped = [key for key, why in plan.dropped.items() if why == "optimizer"]
        tensors = targets.fitted(chosen, tensors, stripped)

        def check_overflows() -> None:
            if found := _by_old_name(overflows, plan):
                where = some_of([f"{count} in {key!r}" for key, count in found.items()])
                message = f"some values overflow {wanted and wanted.name}: {where}"
                if not allow_overflow:
                    raise InvalidArgumentError(
                        f"{message}, so nothing was written",
                        advice="cast to a type with a wider range, such as bfloat16, or pass "
                        "--allow-overflow (allow_overflow=True)",
                    )
                warn(message)

        def save(inner: Target) -> str:
            if not executor:
                return output.write(inner, tensors, progress, check_overflows)
            jobs.require_stored([given])
            workers = on_executor(executor, progress, overflows)
            return saving.save(inner, tensors, workers, check_overflows)

        if dry_run:
            written = _dry_run(chosen, tensors, is_cast)
            check_overflows()
        else:
            written = targets.write(chosen, given, tensors, save)
        if state_file and not dry_run:
            output.name_as_latest(chosen)

        return ConvertReport(
            path=written,
            format=chosen.format.name,
            written=plan.written(),
            dropped=dict(sorted(plan.dropped.items())),
            nbytes=tensors.nbytes(),
            stripped_bytes=sum(layout.nbytes for layout in given.layouts(stripped)),
            overflows=_by_old_name(overflows, plan),
            changes=_changes(plan, tensors) if rule_set else [],
        )


def _losses(plan: Plan, target: Target, is_cast: bool) -> list[str]:
    """What the result lacks of the source."""
    losses = {
        text.count(len(plan.dropped), "tensor"): plan.dropped,
        "values that the rules replace": loses_values(plan),
        "precision in the cast": is_cast,
        "quantized types": not (target.format.is_tf_format or target.template)
        and any(each.dtype.is_quantized for each in set(plan.source.layouts(list(plan.names)))),
        "its metadata": plan.source.metadata and not target.writer.has_metadata,
    }
    return [loss for loss, applies in losses.items() if applies]


def _by_old_name(overflows: Tally[str], plan: Plan) -> dict[str, int]:
    if not (totals := overflows.totals()):
        return {}
    old = {name: key for key, name in plan.names.items()}
    old |= {name: (a.sources or a.targets)[0] for a in plan.applications for name in a.targets}
    counts: Counter[str] = Counter()
    for name, count in totals.items():
        counts[old[name]] += count
    return dict(sorted(counts.items()))


def _changes(plan: Plan, result: TensorSet) -> list[Change]:
    def shapes(tensors: TensorSet, names: tuple[str, ...]) -> dict[str, Shape]:
        return {name: tensors[name].shape for name in names}

    made = [(a.sources, a.targets, a.rule.number if a.rule else None) for a in plan.applications]
    made += (((key,), (name,), None) for key, name in plan.names.items())
    return [
        Change(rule=number, old=shapes(plan.source, sources), new=shapes(result, targets))
        for sources, targets, number in sorted(made)
    ]


def _dry_run(target: Target, tensors: TensorSet, is_cast: bool) -> str:
    """Make a save's checks, and read the floats that are cast, to find any overflow."""
    for piece in saving.plan(target, tensors):
        if not is_cast or all(layout.dtype.kind != "float" for layout in piece.layouts):
            continue
        if isinstance(piece, SmallTensors):
            piece.read()
        else:
            for _ in piece.values.chunks(numbers.CHUNK_ELEMENTS):
                pass
    return str(target.path)


def _floating_type(cast: object) -> DType | None:
    if cast is None:
        return None
    with suppress(InvalidArgumentError):
        if (dtype := arrays.named_type(cast)).kind == "float":
            return dtype
    floats = ", ".join(name for name, dtype in BY_NAME.items() if dtype.kind == "float")
    raise InvalidArgumentError(f"cannot cast to {cast!r}; choose a floating type: {floats}")
