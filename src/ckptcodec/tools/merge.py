"""Several checkpoints as one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Literal, get_args

from ckptcodec.core import folding, text
from ckptcodec.engine.guard import Overwrite
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.progress import Progress
from ckptcodec.engine.target import FormatName
from ckptcodec.errors import InvalidArgumentError, refusal, warn
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.tensors.sets import Gathered, TensorSet, as_tensor_set
from ckptcodec.tools import output
from ckptcodec.tools.inputs import Tensors, deduplicate_sources, label_of, open_each_once
from ckptcodec.transform.graph_editing import MergedGraph
from ckptcodec.transform.plan import Plan
from ckptcodec.variables import keys
from ckptcodec.variables.align import align, is_listed_slot
from ckptcodec.variables.table import Variables

OnConflict = Literal["error", "first", "last"]

# Checkpoint.save adds it to whatever it saves, so it is in every source, and no clash.
_SAVE_COUNTER = f"save_counter{keys.VALUE}"


def merge(
    sources: Iterable[Tensors],
    target: AnyPath,
    on_conflict: OnConflict = "error",
    *,
    format: FormatName | None = None,
    skip_unsupported: bool = False,
    metadata: Mapping[str, str] | None = None,
    state_file: bool = False,
    overwrite: Overwrite = None,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> str:
    """Write the tensors of all the sources, a piece at a time, and return the path.

    A variable that is in several sources is refused, unless ``on_conflict`` says that the "first"
    or the "last" wins. The slots and averages of a weight that loses are left out with it. The
    other arguments are those of ``convert``.
    """
    if on_conflict not in get_args(OnConflict):
        message = f'on_conflict must be "error", "first" or "last", not {on_conflict!r}'
        raise InvalidArgumentError(message)
    with ExitStack() as stack:
        given = [
            m.tensors for m in deduplicate_sources(open_each_once(sources, storage_options, stack))
        ]
        if not given:
            raise InvalidArgumentError("there are no checkpoints to merge")
        merger = _Merger(given, on_conflict)
        merged, path = merger.result(), resolve(target, storage_options)
        chosen = output.target_for(
            merged, path, format, overwrite=overwrite, metadata=metadata, state_file=state_file
        )
        if unsupported := output.unsupported(chosen, merged, skip_unsupported):
            plan = Plan(merged, keeps_graph=True)
            plan.drop(unsupported, "unsupported")
            merged = plan.tensors()
        for source, kept in zip(given, merger.kept, strict=True):
            lost = set(source).difference(key for n, key in kept.items() if n not in unsupported)
            count = len(lost - {OBJECT_GRAPH, _SAVE_COUNTER})
            chosen.require_source_kept(source.all_files, [text.count(count, "tensor")][:count])
        written = output.write_model(chosen, given[0], merged, progress)
    if state_file:
        output.name_as_latest(chosen)
    return written


class _Merger:
    """A variable has the key and the place that the first source to have it gives it."""

    def __init__(self, sources: Sequence[TensorSet], on_conflict: OnConflict) -> None:
        self._sources, self._on_conflict = sources, on_conflict
        self._tables, self._graph = list(map(Variables.of, sources)), MergedGraph()
        #: The sources' numbers, the winner's first.
        self._ranked = sorted(range(len(sources)), reverse=on_conflict == "last")
        #: For each source, the merged name of each of its keys.
        self._names: list[dict[str, str]] = []
        for number, table in enumerate(self._tables):
            self._names.append(self._merged_names(table, self._misfit_slots(number)))
        #: For each source, its keys that are written, by their merged names.
        self.kept: list[dict[str, str]] = [{} for _ in sources]
        self._choose()

    def result(self) -> TensorSet:
        parts = list(zip(self._sources, self.kept, strict=True))
        if len(parts) > 1 and any(table.graph for table in self._tables):
            for kept in self.kept:
                kept.pop(OBJECT_GRAPH, None)
            graph = self._graph.finish(name for kept in self.kept for name in kept)
            parts.append((as_tensor_set({OBJECT_GRAPH: graph}), {OBJECT_GRAPH: OBJECT_GRAPH}))
        merged = Gathered(parts)
        # The keys are the first source's, so the rest of the model is too.
        merged.path, merged.default_target = self._sources[0].path, self._sources[0].default_target
        merged.all_files = tuple(file for source in self._sources for file in source.all_files)
        ranked = self._sources if self._on_conflict == "last" else self._sources[::-1]
        merged.metadata = {key: value for each in ranked for key, value in each.metadata.items()}
        return merged

    def _misfit_slots(self, number: int) -> set[str]:
        """Keras restores slots by their positions in a list, so unlike lists cannot be mixed."""
        table = self._tables[number]
        listed = {key for key in table.rows if table.is_told and is_listed_slot(table, key)}
        for winner in self._ranked[: self._ranked.index(number)] if listed else ():
            other = self._tables[winner]
            if listed & other.tensors.keys() and listed & align(table, other).renames.keys():
                warn(f"the slots of source {number + 1} are in another order, and are left out")
                return listed
        return set()

    def _merged_names(self, table: Variables, left_out: set[str]) -> dict[str, str]:
        known = {key: key for key in left_out}
        taken: set[str] = set()
        for earlier, names in zip(self._tables, self._names, strict=False):
            if table.is_told or earlier.is_told:
                alignment = align(table, earlier, across_roots=False)
                alignment.require_clear()
                paired = ((key, alignment.renames.get(key, key)) for key in table.tensors)
                known = {key: names[other] for key, other in paired if other in names} | known
                taken.update(names.values())
        if not table.graph and not taken:
            return {key: key for key in table.tensors if key not in left_out}
        changed = self._graph.add(table.graph, known) if table.graph else known
        merged = {key: changed.get(key, key) for key in table.tensors if key not in left_out}
        if displaced := [table.label(k) for k in merged if k not in known and merged[k] in taken]:
            raise InvalidArgumentError(
                "the models differ, and an earlier source has other variables in the places of "
                f"{folding.listed(displaced)}",
                advice="merge copies that were converted with --readable-names",
            )
        return merged

    def _choose(self) -> None:
        winners: dict[str, int] = {}
        clashes = defaultdict(list)
        stale: list[str] = []
        for number in self._ranked:
            names = self._names[number]
            lost = [key for key, name in names.items() if name in winners]
            for key in (key for key in lost if key not in (OBJECT_GRAPH, _SAVE_COUNTER)):
                clashes[winners[names[key]], number].append(key)
            owned = self._tables[number].state
            state = {each for key in owned.keys() & lost for each in owned[key]}
            stale += (key for key in state & names.keys() if names[key] not in winners)
            self.kept[number] = {
                n: k for k, n in names.items() if n not in winners and k not in state
            }
            winners |= dict.fromkeys(self.kept[number], number)
        if clashes and self._on_conflict == "error":
            labels = [label_of(source, number) for number, source in enumerate(self._sources, 1)]
            faults = [
                f"{labels[a]} and {labels[b]} both have {folding.listed(shared)}"
                for (a, b), shared in clashes.items()
            ]
            advice = "say which wins with --on-conflict first or last (on_conflict=)"
            raise refusal(f"the sources clash; {advice}", faults)
        if stale:
            listed = folding.listed(sorted(stale))
            warn(f"these belong to weights that were replaced, and are left out: {listed}")
