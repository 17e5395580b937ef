"""Copying a checkpoint into another format, and filtering, renaming or casting on the way."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ckptcodec.checkpoint import OBJECT_GRAPH
from ckptcodec.core.dtypes import BY_NAME, DType
from ckptcodec.engine.jobs import reopener
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError, some_of, warn
from ckptcodec.formats import naming
from ckptcodec.storage.address import StorageOptions, addressed
from ckptcodec.storage.paths import AnyPath
from ckptcodec.tensors import arrays
from ckptcodec.tensors.planned import PlannedSlice
from ckptcodec.tools import numbers, optimizer, renaming
from ckptcodec.tools.diff import are_identical
from ckptcodec.tools.inputs import Globs, Input, Tensors, as_list, matches, opened, select
from ckptcodec.tools.object_graph import rewrite, roles
from ckptcodec.tools.output import choose_target, writable, write
from ckptcodec.tools.recipes import Recipe, on_workers
from ckptcodec.writer import plan_array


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
    with opened(addressed(source, storage_options)) as given:
        chosen = choose_target(given, addressed(target, storage_options), format, shards, overwrite)
        dropped = _unwanted(given, include, exclude, strip_optimizer)
        if readable_names and OBJECT_GRAPH in given.tensors and OBJECT_GRAPH not in dropped:
            warn("the object graph is left out, as it does not go with readable names")
            dropped[OBJECT_GRAPH] = "unsupported"
        if readable_names:
            dropped |= dict.fromkeys(_duplicates(given, dropped.keys()), "duplicate")
        kept = sorted(given.tensors.keys() - dropped.keys())
        names = _new_names(given, kept, rename, readable_names)

        types = {key: given.tensors[key].dtype for key in kept}
        types = {key: wanted if wanted and t.kind == "float" else t for key, t in types.items()}
        fitting = set(writable(chosen, {names[key]: types[key] for key in kept}, skip_unsupported))
        dropped |= {key: "unsupported" for key in kept if names[key] not in fitting}
        names, graph = _with_graph(given, {key: names[key] for key in kept if key not in dropped})

        if (graph or wanted) and naming.is_saved_models(chosen.path):
            warn("the SavedModel's graph still expects the old variables, and may no longer load")

        overflows: Counter[str] = Counter()
        recipes = {
            name: Recipe(key, name, types[key], graph if key == OBJECT_GRAPH else None)
            for key, name in names.items()
        }
        tensors = [recipe.plan(given, overflows) for recipe in recipes.values()]
        if dry_run:
            path = chosen.path
            for tensor in (t for t in tensors if t.dtype is wanted):  # only to find any overflow
                for _ in tensor.arrays(numbers.CHUNK_ELEMENTS):
                    pass
        elif executor:
            workers = partial(on_workers, executor, reopener([given]), recipes, overflows, progress)
            path = chosen.write(tensors, workers)
        else:
            path = write(chosen, tensors, progress)
        stripped = sum(given.nbytes(key) for key, why in dropped.items() if why == "optimizer")

    if overflows := +overflows:
        where = some_of([f"{count} in {key!r}" for key, count in sorted(overflows.items())])
        warn(f"some values overflow {wanted and wanted.name}: {where}")
    size = sum(tensor.region.size * tensor.dtype.itemsize for tensor in tensors)
    dropped = dict(sorted(dropped.items()))
    return ConvertReport(path, chosen.format, names, dropped, size, stripped, dict(overflows))


def _floating_type(cast: object) -> DType | None:
    if cast is None:
        return None
    with suppress(InvalidArgumentError):
        if (dtype := arrays.named_type(cast)).kind == "float":
            return dtype
    floats = ", ".join(name for name, dtype in BY_NAME.items() if dtype.kind == "float")
    raise InvalidArgumentError(f"cannot cast to {cast!r}; choose a floating type: {floats}")


def _unwanted(given: Input, include: Globs, exclude: Globs, strip: bool) -> dict[str, str]:
    exclude = as_list(exclude)
    dropped = dict.fromkeys(given.tensors.keys() - select([given], include, exclude), "filtered")
    if not any(matches(glob, OBJECT_GRAPH) for glob in exclude):
        dropped.pop(OBJECT_GRAPH, None)  # TensorFlow needs it to restore what is included
    if strip:
        dropped = dict.fromkeys(optimizer.to_strip(given), "optimizer") | dropped
    if exclude and (weights := sorted(optimizer.weights_keyed_as_state(given) & dropped.keys())):
        warn(
            f"{len(weights)} of the excluded keys, such as {weights[0]!r}, hold the model's own "
            "weights; --strip-optimizer drops only the optimizer's"
        )
    return dropped


def _duplicates(given: Input, dropped: Container[str]) -> list[str]:
    """The keys of weights that are kept under another key too, with the same name and values."""
    if not given.variables or given.graph is None:
        return []
    candidates = roles.duplicates(roles.in_graph(given.graph, given.tensors), given.tensors)

    def is_copy(key: str, first: str) -> bool:
        return first not in dropped and are_identical(given.plan(key), given.plan(first))

    kept = (key for key in candidates if key not in dropped and given.tensors[key].dtype.itemsize)
    return [key for key in kept if any(is_copy(key, first) for first in candidates[key])]


def _new_names(
    given: Input, keys: list[str], rename: renaming.Rename | None, is_readable: bool
) -> dict[str, str]:
    names = {key: key for key in keys if key != OBJECT_GRAPH}
    known = set(given.tensors).difference(names)
    if is_readable:
        names = renaming.readable(given, list(names))
        known.update(given.variables.values())
    if rename is not None:
        names = renaming.apply(rename, names, known)
    names = {key: names.get(key, key) for key in keys}
    renaming.require_distinct(names)
    return names


def _with_graph(given: Input, names: dict[str, str]) -> tuple[dict[str, str], PlannedSlice | None]:
    """The names as an object graph needs them, and that graph if it has to change."""
    is_changed = len(names) < len(given.tensors) or any(old != new for old, new in names.items())
    if OBJECT_GRAPH not in names or not is_changed or given.graph is None:
        return names, None
    rewrite.require_registered_savers_whole(given.graph, given.tensors, names)
    names = rewrite.keep_marks(names)
    renaming.require_distinct(names)
    graph = rewrite.rewritten(given.graph, given.tensors, names)
    if any(old != new for old, new in names.items()):
        warn(
            "renaming changes the keys, but not the objects that TensorFlow restores them into: "
            "tf.train.Checkpoint goes by the object graph, and still needs the old attribute names"
        )
    return names, plan_array(OBJECT_GRAPH, graph.SerializeToString())
