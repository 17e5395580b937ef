"""Opening what a tool works on: paths, open checkpoints and mappings of arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple, TypeAlias

from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.errors import some_of, warn
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, is_path, resolve
from ckptcodec.tensors.sets import TensorSet, as_tensor_set

Tensors: TypeAlias = AnyPath | Mapping[str, object]


@contextmanager
def opened(given: Tensors, storage_options: StorageOptions = None) -> Iterator[TensorSet]:
    if is_path(given):
        with closing(StoredSet(resolve(given, storage_options))) as stored, stored.reading():
            yield stored
    elif hasattr(given, "items"):
        tensors = as_tensor_set(given)
        with tensors.reading():
            yield tensors
    else:
        raise TypeError(f"give a path or a mapping of tensors, not a {type(given).__name__}")


class Mention(NamedTuple):
    spelling: str | None  # None if it is no path
    tensors: TensorSet  # the same object for all the paths to one checkpoint


def open_each_once(
    sources: Iterable[Tensors], storage_options: StorageOptions, stack: ExitStack
) -> list[Mention]:
    """A shell's glob may name one checkpoint by all of its files."""
    if is_path(sources) or isinstance(sources, Mapping):
        raise TypeError("sources must be a list of checkpoints, not one")
    mentions = []
    known: dict[object, TensorSet] = {}
    for source in sources:
        if not is_path(source):
            mentions.append(Mention(None, stack.enter_context(opened(source))))
            continue
        path = resolve(source, storage_options)
        with ExitStack() as attempt:
            tensors = attempt.enter_context(opened(path))
            identity = tensors.files[0].canonical()
            if identity not in known:
                known[identity] = tensors
                stack.push(attempt.pop_all())
        mentions.append(Mention(str(path), known[identity]))
    return mentions


def deduplicate_sources(mentions: list[Mention]) -> list[Mention]:
    """Of a checkpoint that is named in several ways, only the last mention stays."""
    spellings, last = defaultdict(set), {}
    for each in mentions:
        spellings[id(each.tensors)].add(each.spelling)
        last[id(each.tensors)] = each
    merged = {key: last[key] for key, given in spellings.items() if len(given) > 1}
    if merged:
        paths = some_of([str(each.tensors.path) for each in merged.values()])
        warn(f"several of the paths lead to one checkpoint, which counts once: {paths}")
    return [each for each in mentions if merged.get(id(each.tensors), each) is each]


def label_of(tensors: TensorSet, number: int) -> str:
    return str(tensors.path or f"source {number}")
