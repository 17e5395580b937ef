"""Opening several checkpoints, of which a shell's glob may name each by all of its files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from ckptcodec.errors import some_of, warn
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import is_path, resolve
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened


class Mention(NamedTuple):
    spelling: str | None  # None if it is no path
    tensors: TensorSet  # the same object for all the paths to one checkpoint


def open_each_once(
    sources: Iterable[Tensors], storage_options: StorageOptions, stack: ExitStack
) -> list[Mention]:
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


def without_respellings(mentions: list[Mention]) -> list[Mention]:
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
