"""Several checkpoints as one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Literal, NamedTuple, get_args

from ckptcodec.core import folding, text
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError, refusal
from ckptcodec.object_graph.merging import MergedGraph
from ckptcodec.object_graph.places import Places
from ckptcodec.object_graph.roles import Objects
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet, as_lazy_tensor
from ckptcodec.tools import output, state_files
from ckptcodec.tools.draft import Draft
from ckptcodec.tools.inputs import Tensors
from ckptcodec.tools.sources import label_of, open_each_once, without_respellings
from ckptcodec.variables import keys

OnConflict = Literal["error", "first", "last"]

# Checkpoint.save adds it to whatever it saves, so it is in every source, and no clash.
_SAVE_COUNTER = f"save_counter{keys.VALUE}"


class _Source(NamedTuple):
    label: str
    tensors: TensorSet


def merge(
    sources: Iterable[Tensors],
    target: AnyPath,
    on_conflict: OnConflict = "error",
    *,
    format: str | None = None,
    skip_unsupported: bool = False,
    metadata: Mapping[str, str] | None = None,
    state_file: bool = False,
    overwrite: Overwrite = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> str:
    """Write the tensors of all the sources, a piece at a time, and return the path.

    A name that is in several is refused, unless ``on_conflict`` says that the first or last wins.
    """
    if on_conflict not in get_args(OnConflict):
        message = f'on_conflict must be "error", "first" or "last", not {on_conflict!r}'
        raise InvalidArgumentError(message)
    with ExitStack() as stack:
        mentions = without_respellings(open_each_once(sources, storage_options, stack))
        given = [_Source(label_of(m.tensors, i), m.tensors) for i, m in enumerate(mentions, 1)]
        if not given:
            raise InvalidArgumentError("there are no checkpoints to merge")
        ordered = given[::-1] if on_conflict == "last" else given
        merged, overridden = _merged(ordered, on_conflict == "error")
        merged.default_target = given[0].tensors.default_target

        path = resolve(target, storage_options)
        chosen = output.target_for(merged, path, format, overwrite=overwrite, metadata=metadata)
        if state_file:
            state_files.require_can_name(chosen)
        if unsupported := output.unsupported(chosen, merged, skip_unsupported):
            draft = Draft(Objects(merged), chosen)
            draft.drop(dict.fromkeys(unsupported, "unsupported"))
            merged = TensorSet(draft.tensors)
        for (_, source), lost in zip(ordered, overridden, strict=True):
            count = len(lost.union(filter(source.__contains__, unsupported)))
            chosen.require_source_kept(source.all_files, [text.count(count, "tensor")][:count])
        written = output.write(chosen, merged, progress)
    if state_file:
        state_files.name_as_latest(chosen)
    return written


def _keys_by_other_names(sources: Sequence[Objects]) -> dict[str, str]:
    """A source without a graph may call a variable by its path or its own name, as a rule may."""
    found = defaultdict(set)
    for source in sources:
        if source.graph is not None:
            paths = Places(source.graph).paths_of_variables()
            for key in paths.keys() & source.tensors.keys():
                for name in filter(None, [*paths[key], source.names.get(key)]):
                    found[name].add(key)
    return {name: min(candidates) for name, candidates in found.items() if len(candidates) == 1}


def _merged(sources: Sequence[_Source], refuses_clashes: bool) -> tuple[TensorSet, list[set[str]]]:
    """Earlier sources win. Also returns, for each source, the names with which it lost."""
    overridden: list[set[str]] = []
    tensors: dict[str, LazyTensor] = {}
    homes: dict[str, str] = {}  # only for a refusal
    clashes = defaultdict(list)
    graphs, objects = MergedGraph(), [Objects(source.tensors) for source in sources]
    other_names = _keys_by_other_names(objects)
    for (label, source), each in zip(sources, objects, strict=True):
        new_keys = graphs.add(each.graph) if each.graph else other_names
        overridden.append(set())
        for name in sorted(source):
            key = new_keys.get(name, name)
            if key not in tensors:
                tensors[key] = source[name]
                if refuses_clashes:
                    homes[key] = label
            elif name not in (OBJECT_GRAPH, _SAVE_COUNTER):
                overridden[-1].add(name)
                if refuses_clashes:
                    clashes[homes[key], label].append(name)
    if clashes:
        reasons = [f"{a} and {b} both have {folding.listed(n)}" for (a, b), n in clashes.items()]
        summary = (
            "the sources clash; say which wins with --on-conflict first or last (on_conflict=)"
        )
        raise refusal(summary, reasons)

    if OBJECT_GRAPH in tensors and len(sources) > 1:
        graphs.add_variables(tensors)
        tensors[OBJECT_GRAPH] = as_lazy_tensor(OBJECT_GRAPH, graphs.graph.SerializeToString())
    merged = TensorSet(tensors)
    merged.metadata = {k: v for _, each in reversed(sources) for k, v in each.metadata.items()}
    return merged, overridden
