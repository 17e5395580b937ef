"""Writing weights into a model: a Keras file, a frozen graph, a SavedModel, or beside a .meta file.

The model's other contents come from a template, which is the source if that is such a model, and
else the model that is being saved over. The tensors have to be the template's own.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ckptcodec.core import folding
from ckptcodec.discovery import names
from ckptcodec.discovery.find import find_by_prefix, format_of
from ckptcodec.engine import guard
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.engine.target import Target, choose_format, choose_target
from ckptcodec.errors import (
    CheckpointError,
    CorruptCheckpointError,
    InvalidArgumentError,
    UnsupportedError,
    message_of,
    refusal,
    warn,
)
from ckptcodec.formats import registry
from ckptcodec.formats.base import Format
from ckptcodec.storage.local import file_set
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.source import CHUNK
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import Gathered, TensorSet, as_tensor_set

_GRAPH = names.SAVED_MODEL_GRAPHS[0]
_OF_WEIGHTS = ".weights.h5"
_FOLDERS = ("assets", "assets.extra")


class _ModelFile(NamedTuple):
    path: StorePath
    format: Format
    suffixes: tuple[str, ...]


def _model_file(path: StorePath | None) -> _ModelFile | None:
    if path is None or not (format := format_of(path)):
        return None
    with path.open() as source:
        suffixes = format.suffixes_of(source)
    return _ModelFile(path, format, suffixes) if suffixes else None


def _saved_model_of(path: StorePath | None) -> StorePath | None:
    """The folder, given the path of an open checkpoint."""
    if path and names.is_saved_model_prefix(path):
        return path.parent.parent
    return path.parent if path and path.name == _GRAPH else None


def model_target(
    path: StorePath,
    source: TensorSet,
    *,
    shards: int = 1,
    durable: bool = True,
    overwrite: Overwrite,
    is_a_copy: bool = False,
) -> Target | None:
    """None if the path is not meant for a model, but for a checkpoint of weights alone.

    A model that is there gets only the values. With ``is_a_copy`` and permission, the whole of
    the source takes its place instead, if that is a model of the same kind.
    """
    if registry.by_suffix(path.name) and not path.store.is_local:  # asking a server takes time
        return None
    path.store.require_writable()
    folder = path.parent if path.name in (_GRAPH, "") else path
    origin = _saved_model_of(source.path)
    is_new = origin and (folder is not path or (path.is_folder() and not path.names()))
    has_variables = (folder / names.VARIABLES).is_folder()
    if is_new or (
        names.has_saved_model(folder) and (has_variables or _model_file(folder / _GRAPH))
    ):
        return _saved_model_target(folder, source, shards, durable, overwrite)

    ours, old = _model_file(source.path), _model_file(path)
    suffix = os.path.splitext(path.name)[1].lower()
    is_alike = (
        ours and not origin and (suffix in ours.suffixes or (old and old.suffixes == ours.suffixes))
    )
    is_in_place = ours and ours.path.canonical() == path.canonical()
    is_own = bool(old and (is_in_place or _fits(path, source)))
    if ours and is_alike and not (is_own and not (is_a_copy and overwrite)):
        _require_as_whole(ours.path, path, is_there=bool(old))
        guard.require_model_replaceable(path, overwrite, is_same_model=is_own)
        template = ours
    elif old and not _has_none_of(source, path):
        guard.require_model_replaceable(path, overwrite, is_same_model=True)
        template = old
    else:
        return None
    return _file_target(path, template, shards, durable, overwrite)


def _require_as_whole(source: StorePath, target: StorePath, *, is_there: bool) -> None:
    """Keras goes by a file's name, and needs the configuration that the target had."""
    if source.name.endswith(_OF_WEIGHTS) != target.name.endswith(_OF_WEIGHTS):
        message = f"Keras could not load this: both names, or neither, have to end in {_OF_WEIGHTS}"
        raise InvalidArgumentError(message, file=str(target))
    if is_there and _has_configuration(target) and not _has_configuration(source):
        message = f"this is a whole model, and {source} has only weights, under other names"
        raise InvalidArgumentError(message, file=str(target), advice="give another target")


def _has_configuration(path: StorePath) -> bool:
    with suppress(CheckpointError), closing(StoredSet(path)) as stored:
        facts = stored.keras
        return bool(facts and (facts.config or "model_config" in facts.attributes.get("", {})))
    return False


def _file_target(
    path: StorePath, template: _ModelFile, shards: int, durable: bool, overwrite: Overwrite
) -> Target:
    if shards != 1:
        raise InvalidArgumentError(f"{template.format.noun} is one file, and has no shards")
    return Target(
        path, template.format, durable=durable, overwrite=overwrite, template=template.path
    )


def _saved_model_target(
    folder: StorePath, source: TensorSet, shards: int, durable: bool, overwrite: Overwrite
) -> Target:
    is_there = names.has_saved_model(folder)
    origin = folder if is_there else _saved_model_of(source.path)
    assert origin is not None
    if is_there and overwrite is False:
        guard.require_model_replaceable(folder / _GRAPH, overwrite, is_same_model=True)
    if not is_there:
        if not folder.store.is_local:
            raise UnsupportedError(
                "a new SavedModel is written only to a local folder", file=str(folder)
            )
        file_set.require_can_fill(folder.key)
        if folder.names():
            raise InvalidArgumentError("a new SavedModel needs an empty folder", file=str(folder))
    if not find_by_prefix(names.saved_model_prefix(origin)) and (
        frozen := _model_file(origin / _GRAPH)
    ):
        target = _file_target(folder / _GRAPH, frozen, shards, durable, overwrite)
    elif is_there:
        prefix = names.saved_model_prefix(folder)
        return choose_target(
            prefix,
            None,
            shards=shards,
            durable=durable,
            overwrite=overwrite,
            default_format="bundle",
        )
    else:
        format = choose_format("", source.default_target)[0]
        target = Target(names.saved_model_prefix(folder), format, shards=shards, durable=durable)
    return target if is_there else replace(target, new_saved_model=(origin, folder))


def _fits(model: StorePath, tensors: TensorSet) -> bool:
    with suppress(CheckpointError):
        return not _misfits(model, tensors)
    return False


def _has_none_of(tensors: TensorSet, path: StorePath) -> bool:
    """Whether they are nothing of this model's, so that only its whole file could make way."""
    with suppress(CheckpointError), closing(StoredSet(path)) as stored:
        return not any(name in stored for name in tensors)
    return True


def fitted(target: Target, tensors: TensorSet, stripped: Collection[str] = ()) -> TensorSet:
    """What to write. Refuses tensors with which the target's model would not load.

    A Keras file can do without the ``stripped`` tensors of its optimizer.
    """
    folder = target.new_saved_model[0] if target.new_saved_model else _saved_model_of(target.path)
    reasons = []
    if target.template:
        reasons = _misfits(target.template, tensors, stripped)
    elif folder and target.path.name == names.VARIABLES:
        tensors, reasons = _fitted_to_saved_model(folder, tensors)
    if not reasons:
        return tensors
    if stripped and not target.template:
        reasons.append("Its graph restores the optimizer's variables too, so they cannot go")
    reasons.append("To write the tensors alone, give a target such as weights.safetensors")
    raise refusal("the tensors have to be the model's own", reasons, str(folder or target.path))


def _misfits(template: StorePath, tensors: TensorSet, stripped: Collection[str] = ()) -> list[str]:
    with closing(StoredSet(template, whole=True)) as stored:
        may_go = stripped if stored.keras else ()
        missing = [name for name in stored if name not in tensors and name not in may_go]
        extra, both = (
            [name for name in tensors if (name in stored) == is_in] for is_in in (False, True)
        )
        pairs = zip(both, stored.layouts(both), tensors.layouts(both), strict=True)
        reasons = [
            f"{name!r} is {ours.dtype.name} {list(ours.shape)}, "
            f"and should be {own.dtype.name} {list(own.shape)}"
            for name, own, ours in pairs
            if (own.dtype, own.shape) != (ours.dtype, ours.shape)
        ]
    reasons[5:] = [f"{len(reasons) - 5} more have another type or shape"] if reasons[5:] else []
    listed = {"the model also needs": missing, "the model has no": extra}
    return reasons + [
        f"{words} {folding.listed(found)}" for words, found in listed.items() if found
    ]


def _fitted_to_saved_model(folder: StorePath, tensors: TensorSet) -> tuple[TensorSet, list[str]]:
    """The old variables tell most, unless they are what is to be mended.

    Their object graph stays, since saved_model.pb refers to its nodes by their numbers.
    """
    from ckptcodec.model import graph
    from ckptcodec.model.graph_variables import GraphVariables

    prefix = names.saved_model_prefix(folder)
    try:
        stored_graph = graph.read(graph.expected_file(prefix))
    except (CorruptCheckpointError, UnsupportedError):  # there is nothing to hold them against
        return tensors, []
    with suppress(CheckpointError), closing(StoredSet(prefix, whole=True)) as old:
        if not any(GraphVariables(stored_graph, old).faults()):
            own = {OBJECT_GRAPH: old.read_string(OBJECT_GRAPH)} if OBJECT_GRAPH in old else {}
            others = {name: name for name in tensors if name not in own}
            tensors = Gathered([(tensors, others), (as_tensor_set(own), {k: k for k in own})])
            return tensors, _misfits(prefix, tensors)
    faults = GraphVariables(stored_graph, tensors).faults()
    return tensors, [f"{each.tensor!r}: {message_of(each)}" for each in islice(faults, 5)]


@contextmanager
def _new_saved_model(target: Target) -> Iterator[Target]:
    """Gives the target within a folder that has the rest of the model, and then appears whole."""
    assert target.new_saved_model
    origin, folder = target.new_saved_model
    with file_set.staged(folder.key) as staging:
        new = local_path(staging)
        os.mkdir((new / names.VARIABLES).key)
        for name in (*names.SAVED_MODEL_FILES, *_FOLDERS):
            _copy(origin / name, new / name)
        inner = new / _GRAPH if target.template else names.saved_model_prefix(new)
        yield replace(target, path=inner, new_saved_model=None)


def _copy(source: StorePath, target: StorePath) -> None:
    if source.is_folder():
        os.mkdir(target.key)
        for name in source.names():
            _copy(source / name, target / name)
    elif source.is_file():
        with source.open() as file:
            target.write(
                file.read(at, min(CHUNK, file.size - at)) for at in range(0, file.size, CHUNK)
            )


def write(
    target: Target, source: TensorSet, tensors: TensorSet, save: Callable[[Target], str]
) -> str:
    """Call ``save``, and put with its result whatever else the model has. Returns its path."""
    if target.new_saved_model:
        with _new_saved_model(target) as inner:
            save(inner)
        return str(target.new_saved_model[1])
    was_there = bool(find_by_prefix(target.path)) if source.path else False
    written = save(target)
    if source.path and target.format.tf_can_restore and not _saved_model_of(target.path):
        _take_graph_along(
            source.path, target, tensors, may_replace=was_there or bool(target.overwrite)
        )
    return written


def _take_graph_along(
    source: StorePath, target: Target, tensors: TensorSet, *, may_replace: bool
) -> None:
    old, new = (
        each.with_name(names.prefix_of(each.name) + names.GRAPH) for each in (source, target.path)
    )
    is_in_place = old.canonical() == new.canonical()
    if old.is_file() and not is_in_place:
        if misfit := _why_not_restored(old, tensors):
            warn(f"{old} is not taken along: {misfit}")
        elif new.is_taken() and not may_replace:
            warn(f"{new} was there already, and is not replaced by {old}")
        else:
            _copy(old, new)
            return
    if new.is_file() and may_replace and (misfit := _why_not_restored(new, tensors)):
        warn(f"{new} no longer fits the checkpoint beside it: {misfit}")


def _why_not_restored(file: StorePath, tensors: TensorSet) -> str | None:
    from ckptcodec.model import graph
    from ckptcodec.model.graph_variables import GraphVariables

    try:
        misfit = next(GraphVariables(graph.read(file), tensors).faults(), None)
    except CheckpointError as error:
        return message_of(error)
    return f"it needs {misfit.tensor!r} as that was" if misfit else None
