"""Copying a checkpoint into another format, and filtering, renaming or changing it on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field

from ckptcodec.core import text
from ckptcodec.core.dtypes import BY_NAME, DType
from ckptcodec.discovery.names import is_saved_model_prefix
from ckptcodec.engine import jobs, saving
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Progress
from ckptcodec.engine.shards import on_executor
from ckptcodec.engine.target import Target
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.numerics import numbers
from ckptcodec.object_graph import roles
from ckptcodec.object_graph.roles import Objects
from ckptcodec.rules import reading
from ckptcodec.rules.reading import Rules
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors import arrays
from ckptcodec.tensors.cast import Cast
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tensors.slices import SmallTensors
from ckptcodec.tensors.tally import Tally
from ckptcodec.tools import moving_averages, optimizer, renaming, state_files
from ckptcodec.tools.diff import are_identical
from ckptcodec.tools.draft import Change, Draft
from ckptcodec.tools.inputs import Globs, Tensors, as_list, matches, opened, select
from ckptcodec.tools.output import target_for, write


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
    format: str | None = None,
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
    """Copy ``source`` to ``target``, a piece at a time. docs/converting.md has the options.

    Whatever can be refused is refused before anything is written.
    """
    wanted = _floating_type(cast)
    rule_set = reading.read_if_given(rules, reverse, storage_options)
    with opened(source, storage_options) as given:
        path, objects = resolve(target, storage_options), Objects(given)
        chosen = target_for(
            given, path, format, shards=shards, overwrite=overwrite, metadata=metadata
        )
        if state_file:
            state_files.require_can_name(chosen)
        draft = Draft(objects, chosen)

        dropped = _unwanted(objects, include, exclude, strip_optimizer, ema)
        if ema:
            for variable, average in moving_averages.by_variable(objects, dropped).items():
                draft.tensors[variable] = given[average]
                dropped[average] = "average"
        if readable_names:
            dropped |= _without_readable_names(objects, dropped)
        kept = sorted(key for key in given if key not in dropped)
        draft.rename(_new_names(objects, kept, rename, readable_names), dropped)
        if rule_set:
            draft.apply(rule_set)

        overflows: Tally[str] = Tally()
        if wanted:
            draft.tensors = {n: _cast(t, wanted, overflows, n) for n, t in draft.tensors.items()}
        draft.drop_unsupported(skip_unsupported)
        if (draft.has_new_graph or wanted) and is_saved_model_prefix(chosen.path):
            warn("the SavedModel's graph still expects the old variables, and may no longer load")

        chosen.require_source_kept(given.all_files, _losses(given, draft, chosen))

        def require_no_overflow() -> None:
            if not allow_overflow and (found := _overflows_by_old_name(overflows, draft)):
                raise InvalidArgumentError(
                    f"{_overflow_message(found, wanted)}, so nothing was written",
                    advice="cast to a type with a wider range, such as bfloat16, or pass "
                    "--allow-overflow (allow_overflow=True)",
                )

        if dry_run:
            written = _dry_run(chosen, draft.tensors)
            require_no_overflow()
        elif executor:
            jobs.require_stored([given])
            workers = on_executor(executor, progress, overflows)
            written = saving.save(chosen, draft.tensors, workers, require_no_overflow)
        else:
            written = write(chosen, draft.tensors, progress, require_no_overflow)
        if overflowed := _overflows_by_old_name(overflows, draft):
            warn(_overflow_message(overflowed, wanted))
        if state_file and not dry_run:
            state_files.name_as_latest(chosen)

        stripped = [given[key] for key, why in dropped.items() if why == "optimizer"]
        return ConvertReport(
            path=written,
            format=chosen.format.name,
            written=draft.written(),
            dropped=dict(sorted(draft.dropped.items())),
            nbytes=TensorSet(draft.tensors).nbytes(),
            stripped_bytes=sum(tensor.nbytes for tensor in stripped),
            overflows=overflowed,
            changes=draft.changes() if rule_set else [],
        )


def _losses(source: TensorSet, draft: Draft, target: Target) -> list[str]:
    """What the result lacks of the source."""
    losses = [text.count(len(draft.dropped), "tensor")] if draft.dropped else []
    if draft.has_lost_values:
        losses.append("values that the rules replace")
    if any(isinstance(tensor, Cast) for tensor in draft.tensors.values()):
        losses.append("precision in the cast")
    if source.metadata and not target.writer.has_metadata:
        losses.append("its metadata")
    return losses


def _overflows_by_old_name(overflows: Tally[str], draft: Draft) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for name, count in overflows.totals().items():
        counts[draft.origin(name)[0]] += count
    return dict(sorted(counts.items()))


def _overflow_message(counts: Mapping[str, int], dtype: DType | None) -> str:
    where = some_of([f"{count} in {key!r}" for key, count in counts.items()])
    return f"some values overflow {dtype and dtype.name}: {where}"


def _cast(tensor: LazyTensor, dtype: DType, overflows: Tally[str], key: str) -> LazyTensor:
    if tensor.dtype is dtype or tensor.dtype.kind != "float":
        return tensor
    return Cast(tensor, dtype, overflows, key)


def _dry_run(target: Target, tensors: dict[str, LazyTensor]) -> str:
    """Make a save's checks, and read what is cast, to find any overflow."""
    for piece in saving.plan(target, tensors):
        if not any(isinstance(tensors[name], Cast) for name in piece.names):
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


def _unwanted(
    objects: Objects, include: Globs, exclude: Globs, strip: bool, ema: bool
) -> dict[str, str]:
    exclude = as_list(exclude)
    selected = set(select([objects.tensors], include, exclude))
    dropped = {key: "filtered" for key in objects.tensors if key not in selected}
    if not any(matches(glob, OBJECT_GRAPH) for glob in exclude):
        dropped.pop(OBJECT_GRAPH, None)  # TensorFlow needs it to restore what is included
    if strip:
        dropped = (
            dict.fromkeys(optimizer.to_strip(objects, uses_averages=ema), "optimizer") | dropped
        )
    if exclude and (weights := sorted(optimizer.weights_keyed_as_state(objects) & dropped.keys())):
        warn(
            f"{len(weights)} of the excluded keys, such as {weights[0]!r}, hold the model's own "
            "weights; --strip-optimizer drops only the optimizer's"
        )
    return dropped


def _without_readable_names(objects: Objects, dropped: Container[str]) -> dict[str, str]:
    """What else has to go: the object graph, and the second copies of weights."""
    more = dict.fromkeys(_duplicates(objects, dropped), "duplicate")
    if OBJECT_GRAPH in objects.tensors and OBJECT_GRAPH not in dropped:
        warn("the object graph is left out, as it does not go with readable names")
        more[OBJECT_GRAPH] = "unsupported"
    return more


def _duplicates(objects: Objects, dropped: Container[str]) -> Iterator[str]:
    """The keys of weights that are kept under another key too, with the same name and values."""
    if not objects.names or objects.graph is None:
        return
    tensors = objects.tensors
    for firsts, seconds in roles.duplicate_groups(objects.graph, objects.variables, tensors):
        unpaired = [key for key in firsts if key not in dropped and tensors[key].dtype.itemsize]
        for second in seconds:
            same = (key for key in unpaired if are_identical(tensors[key], tensors[second]))
            if second not in dropped and (first := next(same, None)):
                unpaired.remove(first)
                yield second


def _new_names(
    objects: Objects, keys: list[str], rename: renaming.Rename | None, is_readable: bool
) -> dict[str, str]:
    if rename in (None, []) and not is_readable:
        return {key: key for key in keys}
    names = {key: key for key in keys if key != OBJECT_GRAPH}
    known = {key for key in objects.tensors if key not in names}
    if is_readable:
        names = renaming.readable(objects, list(names))
        known.update(objects.names.values())
    if rename is not None:
        names = renaming.apply(rename, names, known)
        optimizer.warn_of_slots_left_behind(objects, names)
    names = {key: names.get(key, key) for key in keys}
    renaming.require_distinct(names)
    return names
