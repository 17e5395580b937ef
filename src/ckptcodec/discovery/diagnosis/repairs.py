"""Finding a file that is under another name or was sent as text, and the commands that mend it.

No command overwrites or deletes anything.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

from ckptcodec.discovery import names
from ckptcodec.discovery.diagnosis import candidates, trial
from ckptcodec.discovery.diagnosis.candidates import Candidate
from ckptcodec.errors import shell_word
from ckptcodec.formats import shard_names
from ckptcodec.storage.source import CHUNK, JoinedSource, Source, spooled
from ckptcodec.storage.store import StorePath

_MAX_TRIALS = 20  # a hint is not worth a long search
_MIN_COMPARED = 1024  # bytes of a file that was cut short; fewer could begin any checkpoint

_StandIns: TypeAlias = dict[StorePath, Source]
_SAMPLE = 2 << 20
_MAX_UNDONE = 1 << 30  # bytes that we copy, only to see whether the change can be undone
# By chance, one line feed in 256 follows a carriage return.
_MIN_DISTINCT_BEFORE = 16
_MIN_EXPECTED_PAIRS = 12
_MIN_DISTINCT_AFTER = 200

_CAUSE = "as a transfer in text mode or git's autocrlf does"
_AGAIN = "that cannot be undone, so transfer it again in binary mode"


class _Repair(NamedTuple):
    files: list[StorePath]  # one, or the parts of one
    target: StorePath
    is_cross_checked: bool = True

    def finding(self) -> str:
        first, last = self.files[0].name, self.files[-1].name
        if len(self.files) > 1:
            return f"{first!r} to {last!r} are the parts of {self.target.name}"
        if first == self.target.name:
            return f"{first} is in the folder {self.files[0].parent}"
        return f"{first!r} is {self.target.name} under another name"

    def commands(self) -> Iterator[str]:
        files, target = self.files, shell_word(self.target.key)
        if self.target.is_taken():
            aside = self.target + candidates.free_suffix(self.target)
            files = [aside if file == self.target else file for file in files]
            yield f"mv {target} {shell_word(aside.key)}"
        words = " ".join(shell_word(file.key) for file in files)
        # A relative link would dangle if it were moved to another folder.
        is_movable = files[0].parent == self.target.parent or not os.path.islink(files[0].key)
        yield (
            f"mv {words} {target}" if len(files) == 1 and is_movable else f"cat {words} > {target}"
        )


def advice(file: StorePath) -> str | None:
    """For a file that is missing, cut short or no checkpoint, or a prefix that leads nowhere."""
    repairs = _repairs_of_all(_wanted(file))
    if not repairs and file.is_file():
        repairs = _repairs_made_from(file)
    if repairs:
        return _described(repairs)
    return next(filter(None, map(candidates.remnant, _wanted(file))), None)


def advice_for_folder(folder: StorePath) -> str | None:
    for wanted in _missing_in(folder):
        if repairs := _repairs_of_checkpoint(wanted):
            return _described(repairs)
    return None


def _described(repairs: list[_Repair]) -> str:
    findings = ", and ".join(repair.finding() for repair in repairs)
    commands = " && ".join(command for repair in repairs for command in repair.commands())
    is_certain = all(repair.is_cross_checked for repair in repairs)
    evidence = "by size and checksums," if is_certain else "going by names, it seems that"
    return f"{evidence} {findings}. Mend it with: {commands}"


def _wanted(file: StorePath) -> list[StorePath]:
    if pattern := shard_names.split_pattern(file.name):
        shards = map(file.with_name, shard_names.shards(pattern[0], pattern[1] or 0))
        return [shard for shard in shards if not shard.exists()][:_MAX_TRIALS]
    if file.exists() or _is_of_a_set(file):
        return [file]
    return [*map(file.with_name, names.indexes_for(file.name)), file]


def _is_of_a_set(file: StorePath) -> bool:
    return bool(names.owner_of(file.name) or shard_names.split_shard(file.name))


def _missing_in(folder: StorePath) -> list[StorePath]:
    missing = list(islice(candidates.missing_in(folder), _MAX_TRIALS))
    listed = folder.names()
    with_data = {owner.index for owner in map(names.owner_of_data, listed) if owner}
    indexes = (name for name in listed if (owner := names.owner_of(name)) and owner.index == name)
    for index in islice((name for name in indexes if name not in with_data), _MAX_TRIALS):
        if outcome := trial.attempt(folder / index, {}):
            missing += outcome.lacking[:1]
    return missing


def _repairs_of_all(wanted: list[StorePath]) -> list[_Repair]:
    return [repair for file in wanted for repair in _repairs_of_checkpoint(file)]


def _repairs_made_from(file: StorePath) -> list[_Repair]:
    """The file that was given may itself be a part or a copy of what is missing."""
    for wanted in _missing_in(file.parent):
        repairs = _repairs_of_checkpoint(wanted, among=file)
        involved = (path for repair in repairs for path in (*repair.files, repair.target))
        if names.prefix_of(file.name) in {names.prefix_of(path.name) for path in involved}:
            return repairs
    return []


def _repairs_of_checkpoint(file: StorePath, among: StorePath | None = None) -> list[_Repair]:
    """What puts ``file`` in place, and then the other files that its checkpoint lacks."""
    found = _search(file, {}, among)
    if found is None:
        index = _misnamed_index(file)
        return _repairs_of_checkpoint(index, among) if index else []
    repair, outcome = found
    if reverse := _to_the_shorter_prefix(repair):
        return reverse
    stand_ins = {file: _joined(repair.files, file)}
    repairs = [repair]
    for other in outcome.lacking[:_MAX_TRIALS]:
        if (found := _search(other, stand_ins)) and found[0].files not in [
            r.files for r in repairs
        ]:
            repairs.append(found[0])
    return repairs


def _search(
    file: StorePath, stand_ins: _StandIns, among: StorePath | None = None
) -> tuple[_Repair, trial.Outcome] | None:
    def attempt(files: list[StorePath]) -> trial.Outcome | None:
        return trial.attempt(file, stand_ins | {file: _joined(files, file)})

    for candidate in islice(candidates.for_file(file, among), _MAX_TRIALS):
        outcome = attempt(candidate.files)
        if outcome is None or not (outcome.is_cross_checked or _is_plausible(candidate, file)):
            continue
        first, last = candidate.files[:1], candidate.files[-1:]
        if first != last and (attempt(first) or attempt(last)):
            continue  # they are no parts, but the checkpoints of several steps
        if file.is_file() and attempt([file]):
            return None  # nothing is wrong with the file that is there
        return _Repair(candidate.files, file, outcome.is_cross_checked), outcome
    return None


def _is_plausible(candidate: Candidate, file: StorePath) -> bool:
    """For a file that nothing else vouches for."""
    if not candidate.is_named_alike:
        return False
    if not file.is_file():
        return len(candidate.files) > 1 or _is_of_a_set(file)  # else it opens under any name
    short, whole = file.open(hold=False), _joined(candidate.files, file)
    if file in candidate.files:  # it is the first part
        return True
    if not _MIN_COMPARED <= short.size < whole.size:
        return False
    spans = ((at, min(CHUNK, short.size - at)) for at in range(0, short.size, CHUNK))
    return all(short.read(*span) == whole.read(*span) for span in spans)


def _joined(files: list[StorePath], name: StorePath) -> Source:
    return JoinedSource(name.key, [file.open(hold=False) for file in files])


def _misnamed_index(data_file: StorePath) -> StorePath | None:
    """An index that was opened by a name such as m.index.txt has looked for m.index.data-*."""
    owner = names.owner_of_data(data_file.name)
    if owner is None or data_file.with_name(owner.index).exists():
        return None
    guesses = names.lacking_indexes(data_file.parent)
    if (outer := names.owner_of(owner.prefix)) and outer.index == owner.prefix:
        guesses.insert(0, owner.prefix)
    return data_file.with_name(guesses[0]) if guesses else None


def _to_the_shorter_prefix(repair: _Repair) -> list[_Repair]:
    """Where an index and its data go by two prefixes, it is the longer that has gained a mark."""
    source, target = repair.files[0], repair.target
    ours, theirs = names.owner_of(target.name), names.owner_of(source.name)
    if not ours or not theirs or len(theirs.prefix) >= len(ours.prefix) or len(repair.files) > 1:
        return []
    if source.name.removeprefix(theirs.prefix) != target.name.removeprefix(ours.prefix):
        return []
    files = [target.with_name(ours.index), *names.data_files(target.with_name(ours.prefix))]
    reverse = [
        _Repair([file], file.with_name(theirs.prefix + file.name.removeprefix(ours.prefix)))
        for file in files
        if file.is_file()
    ]
    return [] if any(each.target.is_taken() for each in reverse) else reverse


def advice_on_line_ends(file: StorePath) -> str | None:
    with file.open() as source:
        head = source.read(0, min(_SAMPLE, source.size))
        pairs = head.count(b"\r\n")
        if head.isascii():
            return None
        if not pairs and _should_have_pairs(head):
            return f"its line ends went from CRLF to LF, {_CAUSE}; {_AGAIN}"
        if not pairs or pairs < head.count(b"\n"):
            return None
        cause = f"its line ends went from LF to CRLF, {_CAUSE}"
        if source.size <= _MAX_UNDONE and _can_be_undone(file, source):
            perl = rf"perl -pi{candidates.free_suffix(file)} -e 's/\r\n/\n/'"
            return f"{cause}; undo that with: {perl} {shell_word(file.key)}"
    if len(set(re.findall(rb"(?s)(.)\r\n", head))) < _MIN_DISTINCT_BEFORE:
        return None
    return f"{cause}; transfer it again in binary mode"


def _should_have_pairs(data: bytes) -> bool:
    """Whether bytes this varied could not lack CRLF by chance."""
    expected = data.count(b"\r") * data.count(b"\n") / len(data)
    followers = set(re.findall(rb"(?s)\r(.)", data))
    return expected >= _MIN_EXPECTED_PAIRS and len(followers) >= _MIN_DISTINCT_AFTER


def _can_be_undone(file: StorePath, source: Source) -> bool:
    """Not if the converter spared the CRLFs that were there already."""
    with spooled(source.name, _undone(source)) as undone:
        return trial.attempt(file, {file: undone}) is not None


def _undone(source: Source) -> Iterator[bytes]:
    held = b""  # a carriage return at the end of a chunk
    for at in range(0, source.size, CHUNK):
        chunk = held + source.read(at, min(CHUNK, source.size - at))
        held = b"\r" if chunk.endswith(b"\r") else b""
        yield chunk.removesuffix(held).replace(b"\r\n", b"\n")
    yield held
