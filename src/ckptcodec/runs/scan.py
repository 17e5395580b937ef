"""The one scan of a training folder: which saves it holds, in what order, and which are alive.

It writes nothing. ``series`` reads the names, and ``order`` weighs the evidence of their order.
"""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ckptcodec.core import folding
from ckptcodec.discovery import contents, names, resolve, state_file, unfinished
from ckptcodec.discovery.find import (
    find_by_prefix,
    format_of,
    list_checkpoints,
    list_exports,
    members_of,
    none_or_several,
)
from ckptcodec.discovery.names import Location
from ckptcodec.errors import (
    CheckpointError,
    CheckpointNotFoundError,
    InvalidArgumentError,
    some_of,
    warn,
)
from ckptcodec.runs import manifest, pins, series
from ckptcodec.runs.manifest import Manifest, Snapshot
from ckptcodec.runs.order import Evidence, Status, in_order
from ckptcodec.runs.series import Series, stored_steps
from ckptcodec.storage import temporary
from ckptcodec.storage.store import StorePath

#: NAME + this is there while a snapshot is being written or deleted.
CLAIM = f"{temporary.MARK}-claim"
_MAX_OPENED = 100  # files in each subfolder


@dataclass(frozen=True)
class Save:
    name: str
    #: Opens the checkpoint.
    path: StorePath
    #: What deleting it deletes.
    files: tuple[StorePath, ...]
    #: None if the files are too damaged to be recognised, and only their name makes them a save.
    location: Location | None
    id: int = 0
    #: The number in its name; and the step, which is that unless more is known.
    number: int = 0
    step: int = 0
    status: Status = "alive"
    #: Its entry in the manifest, if it was captured or pinned.
    record: Snapshot | None = None
    #: Its time in the state file: 0 if it is listed without one, and None if it is not listed.
    listed_time: float | None = None

    @property
    def is_capture(self) -> bool:
        return self.record is not None and self.record.host is not None

    @property
    def is_tensorflows(self) -> bool:
        """Whether a state file can name it."""
        if self.location is None or self.path.is_folder():
            return not self.path.is_folder() and bool(names.data_files(self.path))
        index = self.location.files[0]
        return bool(names.owner_of(index.name) or ((f := format_of(index)) and f.tf_can_restore))

    def is_complete(self) -> bool:
        """Whether it opens, with every file at its full length. No values are read."""
        return self.location is not None and contents.is_complete(self.location)

    def snapshot(self) -> Snapshot:
        found = [stat for stat in map(StorePath.stat, self.files) if stat]
        time = self.listed_time or max((stat.modified for stat in found), default=0) / 1e9
        known = self.record or Snapshot(self.id, "", (), 0, time)
        return replace(
            known,
            path=self.path.key,
            files=tuple(file.key for file in self.files),
            size=known.size if self.is_capture else sum(stat.size for stat in found),
            step=known.step if self.is_capture else self.step,
            status=self.status,
        )


@dataclass(frozen=True)
class Run:
    folder: StorePath
    #: In the order in which they were made.
    saves: list[Save] = field(default_factory=list)
    #: The checkpoints that are not of the series, such as "best" or "final".
    others: list[Save] = field(default_factory=list)
    #: The name that the state file has TensorFlow resume from.
    latest_name: str | None = None
    #: Why the saves may not be of one run, or in this order.
    doubt: str | None = None
    next_id: int = 1

    @property
    def alive(self) -> list[Save]:
        return [save for save in self.saves if save.status == "alive"]

    @property
    def final(self) -> Save | None:
        """A checkpoint without a number that the state file names, and that was saved last."""
        named = (save for save in self.others if save.name == self.latest_name)
        final = next((save for save in named if not series.all_among([save.name])), None)
        times = [save.snapshot().time for save in (*self.alive[-1:], final) if save]
        return final if times == sorted(times) else None

    def after(self, save: Save | None) -> list[Save]:
        """The later saves that are not abandoned; after None, all of those."""
        start = self.saves.index(save) + 1 if save in self.saves else len(self.saves) * bool(save)
        return [each for each in self.saves[start:] if each.status != "abandoned"]

    def require_certain(self) -> None:
        """For whatever would delete, average or redirect."""
        if self.doubt:
            raise InvalidArgumentError(
                f"the order of these checkpoints is in doubt: {self.doubt}",
                file=str(self.folder),
                advice="pick one checkpoint for each step with --steps (steps=), such as "
                "'epoch{step}', or move the others away",
            )

    def current(self) -> list[Save]:
        """The saves of the attempt that is alive. It warns of what that leaves out."""
        if not self.saves:
            others = some_of([save.name for save in self.others])
            message = f"no checkpoint here has a step in its name, to order them by: {others}"
            raise CheckpointNotFoundError(message, file=str(self.folder))
        if self.others:
            others = some_of([save.name for save in self.others])
            warn(f"these are not named like {self.saves[-1].name}, and are left out: {others}")
        self.warn_of_the_order()
        return [save for save in self.saves if save.status != "abandoned"]

    def warn_of_the_order(self) -> None:
        if self.doubt:
            warn(f"the order is a guess, since {self.doubt}; --steps (steps=) gives a pattern")
        if abandoned := [save.name for save in self.saves if save.status == "abandoned"]:
            evidence = "" if self.latest_name else "by the times at which they were saved, "
            warn(f"{evidence}these are from before a restart, and abandoned: {some_of(abandoned)}")
        if self.latest_name not in (None, *(save.name for save in self.saves + self.others)):
            warn(f"the state file names {self.latest_name} as the latest, which is not here")
        elif self.latest_name and self.saves and self.saves[-1].status == "unfinished":
            newer = self.saves[-1].name
            warn(f"the state file names {self.latest_name} as the latest, though {newer} is newer")


def find_run(path: StorePath, pattern: str | None = None) -> Run:
    """``scan`` for a folder that a user has given, which has to hold a checkpoint."""
    folder = resolve.folder_in(path, may_be_above=True) or path
    if not folder.is_folder():
        raise folder.refusal() or CheckpointNotFoundError(
            "this is no folder; give the one that holds the run's checkpoints", file=str(folder)
        )
    try:
        known = manifest.read(folder)
    except CheckpointError as error:
        warn(f"the steps are taken from the names: {error}")
        known = Manifest()
    run = scan(folder, pattern, known)
    if not run.saves and not run.others:
        raise none_or_several(f"the folder {folder}", [], folder)
    return run


def scan(folder: StorePath, pattern: str | None = None, known: Manifest | None = None) -> Run:
    """``pattern`` is such as "fold1_epoch{step}", and says which names make the run."""
    known, listed = known or manifest.read(folder), _listed_in_state_file(folder)
    found = _saves_in(folder, {*listed, *(name_of(each.path) for each in known.snapshots.values())})
    found = {name: replace(save, listed_time=listed.get(name)) for name, save in found.items()}
    displaced = _join_records(folder, found, known)

    everything = [*found.values(), *displaced]
    chosen, doubt = _series_of(everything, list(listed), pattern)
    saves = [s for s in everything if s.name in chosen.steps or (s.record and not pattern)]
    if pattern and found and not saves:
        message = f"no checkpoint here matches {pattern!r}; there are {some_of(sorted(found))}"
        raise CheckpointNotFoundError(message, file=str(folder))
    positions = {name: position for position, name in enumerate(listed)}
    order = in_order([_evidence(s, chosen, positions) for s in saves], trusts_numbers=bool(pattern))
    saves = [
        replace(saves[i], status=status, number=_number(saves[i], chosen))
        for i, status in order.statuses.items()
    ]
    if not listed:  # then only its files can show that the last save did not finish
        for save in reversed(saves):
            if save.record or save.is_complete():
                break
            saves[saves.index(save)] = replace(save, status="unfinished")
    saves = _with_ids(_with_steps(saves))

    in_run = {save.path for save in saves}
    others = [save for save in everything if save.path not in in_run]
    others.sort(key=lambda save: folding.natural_key(save.name))
    next_id = max([known.next_id, *(save.id + 1 for save in saves)])
    return Run(folder, saves, others, next(reversed(listed), None), doubt or order.doubt, next_id)


def name_of(path: str) -> str:
    """A checkpoint's name, given any of its files, or a path in a state file."""
    return names.prefix_of(state_file.base_name(path))


def _listed_in_state_file(folder: StorePath) -> dict[str, float]:
    """Each name, the latest last, with its time or 0."""
    state = state_file.read(folder / state_file.NAME)
    found = {name_of(path): time for path, time in state.managed.items()}
    if state.latest is not None:
        found[name_of(state.latest)] = found.pop(name_of(state.latest), 0.0)
    return found


def _saves_in(folder: StorePath, vouched: Collection[str]) -> dict[str, Save]:
    """By name. The state file or the manifest has ``vouched`` for some names."""
    if not folder.store.can_list:
        located = {name: find_by_prefix(folder / name) for name in vouched}
        return {
            n: Save(n, each[0].path, each[0].files, each[0]) for n, each in located.items() if each
        }
    listing = [name for name in folder.names() if not names.is_ignored(name)]
    files = defaultdict(list)
    for name in listing:
        files[names.prefix_of(name)].append(folder / name)
    found = {each.name: save for each in folder.children() if (save := _folder_of_a_save(each))}
    for each in [*list_exports(folder), *list_checkpoints(folder)]:
        if not names.is_saved_model_prefix(each.path):
            name, first = names.prefix_of(each.path.name), each.files[0]
            shards = () if names.owner_of(first.name) else map(first.with_name, members_of(first))
            unique = dict.fromkeys([*each.files, *files[name], *shards])
            found[name] = Save(name, each.path, tuple(filter(StorePath.is_file, unique)), each)
    # What is too damaged to be recognised is known by its name.
    outlines = set(map(series.outline, [*found, *vouched]))
    parts = {file.name for save in found.values() for file in save.files}
    for name, own in files.items():
        unclaimed = (file for file in own if file.name not in parts and file.is_file())
        values = [file for file in unclaimed if not file.name.endswith(names.GRAPH)]
        has_data = any(names.owner_of_data(file.name) for file in values)
        if name not in found and values and (has_data or series.outline(name) in outlines):
            found[name] = Save(name, folder / name, tuple(own), None)
    claimed = {name.removesuffix(CLAIM) for name in folder.names() if name.endswith(CLAIM)}
    return {name: save for name, save in found.items() if name not in claimed or name in vouched}


def _folder_of_a_save(path: StorePath) -> Save | None:
    """Some trainers give each save a numbered folder, and a SavedModel is one."""
    if not folding.numbers(path.name) or not path.is_folder() or unfinished.is_temp_folder(path):
        return None
    found = list_checkpoints(path, _MAX_OPENED) or list_exports(path, _MAX_OPENED)
    if names.has_saved_model(path):
        own = [path / name for name in (*names.SAVED_MODEL_FILES, names.VARIABLES, "assets")]
    elif len(found) == 1:
        first, prefix = found[0].files[0], names.prefix_of(found[0].path.name)
        own = [*found[0].files, *map(first.with_name, members_of(first))]
        own += (file for file in path.children() if names.prefix_of(file.name) == prefix)
    else:
        return None
    files = dict.fromkeys(file for each in own for file in _files_under(each))
    return Save(path.name, path, tuple(files), next(iter(found), None))


def _files_under(path: StorePath) -> Iterator[StorePath]:
    if path.is_file():
        yield path
    elif not (path.store.is_local and os.path.islink(path.key)):
        for child in path.children():
            yield from _files_under(child)


def _join_records(folder: StorePath, found: dict[str, Save], known: Manifest) -> list[Save]:
    """Give the saves their entries in the manifest. Returns the pins whose originals are gone."""
    displaced = []
    for record in known.snapshots.values():
        name, pin = name_of(record.path), pins.folder_of(folder, record.id)
        copy = _saves_in(pin, [name]).get(name) if pin.is_folder() else None
        if copy and not pins.is_still_in_place(folder, record.id, copy.files):
            displaced.append(replace(copy, record=record))
        elif save := found.get(name):
            is_saved_again = (save.listed_time or 0) > record.time + 1e-3 and not copy
            if record.pinned or (record.host is not None and not is_saved_again):
                found[name] = replace(save, record=record)
    return displaced


def _series_of(
    saves: list[Save], listed: list[str], pattern: str | None
) -> tuple[Series, str | None]:
    """The series that is the run, and any doubt of it."""
    by_name = {save.name: save for save in saves}
    if pattern:
        chosen = series.by_pattern(pattern, by_name)
        return chosen, chosen.doubt

    def has_rival(each: Series) -> bool:
        return any(len(c.steps) > len(each.steps) and is_tensorflows(c) for c in candidates)

    def is_vouched_for(each: Series) -> tuple[bool, ...]:
        """A state file that lists several steps is not outvoted by a "best" that it names last."""
        known = sum(name in each.steps for name in listed)
        is_latest = bool(listed) and listed[-1] in each.steps and (known > 1 or not has_rival(each))
        return is_latest, any(by_name[name].is_capture for name in each.steps), known > 1

    def is_tensorflows(each: Series) -> bool:
        return len(each.steps) > 1 and by_name[next(iter(each.steps))].is_tensorflows

    candidates = series.all_among(by_name)
    candidates = sorted(
        candidates, key=lambda s: (is_vouched_for(s), is_tensorflows(s), len(s.steps))
    )
    if not candidates:
        return Series({}, {}), None
    chosen = candidates.pop()
    first, example = by_name[min(chosen.steps)], min(chosen.steps)
    if any(is_vouched_for(chosen)):  # then a lone number is a step, whatever word is before it
        is_clear = chosen.varying <= 1 or chosen.steps.keys() <= set(listed)
        return chosen, None if is_clear else chosen.doubt
    if (
        listed
        and listed[-1] in by_name
        and (len(chosen.steps) == 1 or series.all_among(listed[-1:]))
    ):
        return chosen, f"the state file names {listed[-1]}, which is not named like {example}"
    for rival in candidates:
        if len(rival.steps) > 1 and is_tensorflows(rival) == is_tensorflows(chosen):
            return chosen, f"{example} and {min(rival.steps)} are of two series"
    if first.path.is_folder() and not chosen.is_labelled and not names.has_saved_model(first.path):
        return chosen, f"each folder such as {example} may be a run of its own"
    return chosen, chosen.doubt


def _number(save: Save, chosen: Series) -> int:
    return chosen.steps.get(save.name, save.record.id if save.record else 0)


def _evidence(save: Save, chosen: Series, positions: dict[str, int]) -> Evidence:
    found = [stat for stat in map(StorePath.stat, save.files) if stat]
    return Evidence(
        save.name,
        chosen.order.get(save.name, (_number(save, chosen),)),
        modified=max((stat.modified for stat in found), default=0) / 1e9,
        size=sum(stat.size for stat in found),
        recorded=partial(_recorded_time, save),
        listed=None if save.listed_time is None else positions[save.name],
        is_capture=save.is_capture,
        is_pinned=bool(save.record and save.record.pinned),
        step=save.record.step if save.record and save.is_capture else None,
    )


def _recorded_time(save: Save) -> float | None:
    if not (format := save.location and format_of(save.location.files[0])) or not save.location:
        return None
    with save.location.files[0].open() as source:
        return format.saved_at(source)


def _with_steps(saves: list[Save]) -> list[Save]:
    """A capture has the step that it was given. A ``CheckpointManager``'s save holds its own."""
    theirs = [save for save in saves if not save.is_capture and save.location]
    stored = stored_steps(
        [(s.location, s.number, s.status == "alive") for s in theirs if s.location]
    )
    steps = dict(zip((save.path for save in theirs), stored, strict=False))

    def step_of(save: Save) -> int:
        given = save.record.step if save.record and save.is_capture else steps.get(save.path)
        return save.number if given is None else given

    saves, lowest = [replace(save, step=step_of(save)) for save in saves], math.inf
    for position, save in reversed(
        list(enumerate(saves))
    ):  # the saves may count on past a rollback
        if save.status == "alive" and steps.get(save.path) is not None:
            saves[position] = replace(save, status="abandoned") if save.step > lowest else save
            lowest = min(lowest, save.step)
    return saves


def _with_ids(saves: list[Save]) -> list[Save]:
    """An id is the manifest's, or else the number in the name, unless a newer save has that."""
    ids = {save.path: save.record.id for save in saves if save.record}
    taken = set(ids.values())
    for save in reversed(saves):
        if save.path not in ids and save.number not in taken:
            taken.add(ids.setdefault(save.path, save.number))
    spare = iter(range(max(taken, default=0) + 1, 1 << 63))
    return [replace(s, id=ids[s.path] if s.path in ids else next(spare)) for s in saves]
