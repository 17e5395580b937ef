"""Copying a checkpoint into another format, and filtering, renaming or casting on the way."""

from __future__ import annotations

from collections.abc import Container, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass

from ckptcodec.core.dtypes import BY_NAME, DType
from ckptcodec.discovery.names import is_saved_model_prefix
from ckptcodec.engine import jobs, saving
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Progress
from ckptcodec.engine.shards import on_executor
from ckptcodec.engine.target import Target
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.object_graph import rewrite, roles
from ckptcodec.object_graph.roles import Objects
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors import arrays
from ckptcodec.tensors.cast import Cast
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import as_lazy_tensor
from ckptcodec.tensors.tally import Tally
from ckptcodec.tools import numbers, optimizer, renaming
from ckptcodec.tools.diff import are_identical
from ckptcodec.tools.inputs import Globs, Tensors, as_list, matches, opened, select
from ckptcodec.tools.output import target_for, writable, write


@dataclass(frozen=True)
class ConvertReport:
    #: Opens the new checkpoint; after a dry run, where that would be.
    path: str
    format: str
    #: The new name of each tensor that was written, by its old one.
    written: dict[str, str]
    #: Why each of the others was not: "filtered", "optimizer", "duplicate" or "unsupported".
    dropped: dict[str, str]
    #: The size of the arrays written, and of the optimizer's that were not.
    nbytes: int
    stripped_bytes: int
    #: By old name, how many values were too large for the type that they were cast to.
    overflows: dict[str, int]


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
    overwrite: bool = True,
    progress: Progress | None = None,
    executor: Executor | None = None,
    storage_options: StorageOptions = None,
) -> ConvertReport:
    """Copy ``source`` to ``target``, a piece at a time. docs/converting.md has the options.

    Whatever can be refused is refused before anything is written.
    """
    wanted = _floating_type(cast)
    with opened(source, storage_options) as given:
        path, objects = resolve(target, storage_options), Objects(given)
        chosen = target_for(given, path, format, shards=shards, overwrite=overwrite)
        dropped = _unwanted(objects, include, exclude, strip_optimizer)
        if readable_names:
            dropped |= _without_readable_names(objects, dropped)
        kept = sorted(given.keys() - dropped.keys())
        names = _new_names(objects, kept, rename, readable_names)

        overflows: Tally[str] = Tally()
        values = {key: _cast(given[key], wanted, overflows, key) for key in kept}
        fitting = set(writable(chosen, {names[k]: values[k].dtype for k in kept}, skip_unsupported))
        dropped |= {key: "unsupported" for key in kept if names[key] not in fitting}
        names, graph = _with_graph(objects, {key: names[key] for key in kept if key not in dropped})
        if graph:
            values[OBJECT_GRAPH] = graph
        if (graph or wanted) and is_saved_model_prefix(chosen.path):
            warn("the SavedModel's graph still expects the old variables, and may no longer load")

        tensors = {name: values[key] for key, name in names.items()}
        if dry_run:
            written = _dry_run(chosen, tensors)
        elif executor:
            jobs.require_stored([given])
            written = saving.save(chosen, tensors, on_executor(executor, progress, overflows))
        else:
            written = write(chosen, tensors, progress)
        stripped = sum(given[key].nbytes for key, why in dropped.items() if why == "optimizer")

    if counts := dict(sorted(overflows.totals().items())):
        where = some_of([f"{count} in {key!r}" for key, count in counts.items()])
        warn(f"some values overflow {wanted and wanted.name}: {where}")
    size = sum(tensor.nbytes for tensor in tensors.values())
    dropped = dict(sorted(dropped.items()))
    return ConvertReport(written, chosen.format.name, names, dropped, size, stripped, counts)


def _cast(tensor: LazyTensor, dtype: DType | None, overflows: Tally[str], key: str) -> LazyTensor:
    if dtype is None or tensor.dtype is dtype or tensor.dtype.kind != "float":
        return tensor
    return Cast(tensor, dtype, overflows, key)


def _dry_run(target: Target, tensors: dict[str, LazyTensor]) -> str:
    """Make a save's checks, and read what is cast, to find any overflow."""
    saving.plan(target, tensors)
    for tensor in tensors.values():
        if isinstance(tensor, Cast):
            for _ in tensor.chunks(numbers.CHUNK_ELEMENTS):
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


def _unwanted(objects: Objects, include: Globs, exclude: Globs, strip: bool) -> dict[str, str]:
    exclude = as_list(exclude)
    dropped = dict.fromkeys(
        objects.tensors.keys() - select([objects.tensors], include, exclude), "filtered"
    )
    if not any(matches(glob, OBJECT_GRAPH) for glob in exclude):
        dropped.pop(OBJECT_GRAPH, None)  # TensorFlow needs it to restore what is included
    if strip:
        dropped = dict.fromkeys(optimizer.to_strip(objects), "optimizer") | dropped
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
    names = {key: key for key in keys if key != OBJECT_GRAPH}
    known = set(objects.tensors).difference(names)
    if is_readable:
        names = renaming.readable(objects, list(names))
        known.update(objects.names.values())
    if rename is not None:
        names = renaming.apply(rename, names, known)
    names = {key: names.get(key, key) for key in keys}
    renaming.require_distinct(names)
    return names


def _with_graph(
    objects: Objects, names: dict[str, str]
) -> tuple[dict[str, str], LazyTensor | None]:
    """The names as an object graph needs them, and that graph if it has to change."""
    is_changed = len(names) < len(objects.tensors) or any(old != new for old, new in names.items())
    if OBJECT_GRAPH not in names or not is_changed or objects.graph is None:
        return names, None
    rewrite.require_registered_savers_whole(objects.graph, objects.tensors, names)
    names = rewrite.keep_marks(names)
    renaming.require_distinct(names)
    graph = rewrite.rewritten(objects.graph, objects.tensors, names)
    if any(old != new for old, new in names.items()):
        warn(
            "renaming changes the keys, but not the objects that TensorFlow restores them into: "
            "tf.train.Checkpoint goes by the object graph, and still needs the old attribute names"
        )
    return names, as_lazy_tensor(OBJECT_GRAPH, graph.SerializeToString())
