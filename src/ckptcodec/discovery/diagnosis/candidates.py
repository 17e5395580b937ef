"""What browsers, drives and people make of a file's name. These are guesses, yet to be tried."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from typing import NamedTuple

from ckptcodec.discovery import names
from ckptcodec.discovery.find import format_of
from ckptcodec.errors import shell_word
from ckptcodec.formats import shard_names
from ckptcodec.storage.store import StorePath

_MAX_SUBFOLDERS = 50

# "m (1).index", "m - Copy.index", "Copy of m.index", and Google Drive's "m-002.index".
_COPY_MARK = re.compile(r"(?i) ?\([0-9]+\)|(?: -)? copy(?: [0-9]+)?|^copy of |-0[0-9]{2}(?=\.|$)")
_DOWNLOAD_SUFFIX = re.compile(
    r"(?s)\.(?:bin|txt|dms|html?|(?:cr)?download|part(?:ial)?|[1-9])|\?.*"
)
# What split and archivers add: "aa", ".partaa", ".001", "_part2.bin".
_PART_SUFFIX = r"[._-]?(?:(?:part|split|chunk)[._-]?)?(?:[a-z]{1,3}|[0-9]+)(?:\.part|\.bin)?"
_ANY_PART = re.compile(rf"(?s)(?P<whole>.+?)(?=[._-]){_PART_SUFFIX}")
_UNNAMED_PART = re.compile(r"x(?:[a-z]{2}|[0-9]{2})")  # split's default
_UNFINISHED = (".crdownload", ".part", ".partial", ".download")
_UNPACKERS = {".gz": "gunzip", ".xz": "unxz", ".bz2": "bunzip2", ".zst": "unzstd"}


class Candidate(NamedTuple):
    files: list[StorePath]  # one, or the parts of one
    #: Whether the name alone says that it is the wanted file.
    is_named_alike: bool


def for_file(wanted: StorePath, among: StorePath | None = None) -> Iterator[Candidate]:
    """The likeliest first. With ``among``, of the oddly named only those that have that file."""
    listed = _listed(wanted.parent)
    copies = [name for name in listed if _is_copy_of(name, wanted.name)]
    for copy in map(wanted.with_name, copies):
        if copy.is_file() and not _is_in_use(copy):
            yield Candidate([copy], True)
    if parts := parts_of(wanted):
        yield Candidate(parts, True)
    if not names.owner_of(wanted.name):
        return  # only an index and its data can vouch for each other, whatever they are called

    others = sorted(set(listed) - {wanted.name, *copies})
    others.sort(key=lambda name: (not name.startswith(wanted.name), _distance(name, wanted.name)))
    groups = [[wanted.with_name(name) for name in group] for group in _part_groups(listed)]
    groups += ([path] for path in _namesakes(wanted))
    groups += ([wanted.with_name(name)] for name in others)
    for files in groups:
        if (among is None or among in files) and files[0].is_file() and not _is_in_use(files[0]):
            yield Candidate(files, False)


def parts_of(whole: StorePath) -> list[StorePath]:
    """The first part may have kept the name of the whole."""
    pattern = re.compile(re.escape(whole.name) + _PART_SUFFIX)
    found = _in_order([name for name in _listed(whole.parent) if pattern.fullmatch(name)])
    parts = [path for path in (whole, *map(whole.with_name, found)) if path.is_file()]
    return parts if len(parts) > 1 else []


def missing_in(folder: StorePath) -> Iterator[StorePath]:
    """The files that the names of others suggest are lost, or are only the first of parts."""
    listed = _listed(folder)
    wanted = names.lacking_indexes(folder)
    for name in listed:
        plain = _COPY_MARK.sub("", name)
        starts = [plain[: end.start()] for end in re.finditer(r"[.? ]|$", plain)]
        wanted += filter(names.owner_of, starts)
    for group in _part_groups(listed):
        if part := _ANY_PART.fullmatch(group[0]):
            wanted.append(part["whole"])
    present = set(listed)
    absent = [name for name in wanted if name not in present]
    parts = filter(None, map(_ANY_PART.fullmatch, listed))
    first_parts = [part["whole"] for part in parts if part["whole"] in present]
    return (folder / name for name in dict.fromkeys(absent + first_parts))


def remnant(file: StorePath) -> str | None:
    """What stands for the file without being all of it, and what to do."""
    for suffix in _UNFINISHED:
        if (file + suffix).is_file():
            return f"its download, {file.name + suffix!r}, has not finished; let it, or resume it"
    if file.exists():
        return None
    for suffix, command in _UNPACKERS.items():
        if (packed := file + suffix).is_file():
            return f"it seems to have been compressed; try: {command} {shell_word(packed.key)}"
    if (packed := file + ".zip").is_file():
        words = f"{shell_word(packed.key)} -d {shell_word(file.parent.key or '.')}"
        return f"it seems to have been zipped; try: unzip -n {words}"
    if file.with_name(f".{file.name}.icloud").is_file():
        return f"macOS has moved it to iCloud; fetch it with: brctl download {shell_word(file.key)}"
    if shard_names.split_shard(file.name) and (parts := parts_of(file)):
        return f"{parts[0].name!r} to {parts[-1].name!r} look like its parts, but do not add up"
    for companion in (f"._{file.name}", f"{file.name}:Zone.Identifier"):
        if file.with_name(companion).is_file():
            return f"{companion!r} holds only its attributes; copy the file itself too"
    return None


def free_suffix(file: StorePath) -> str:
    """For a file that is in the way, and is to be kept."""
    suffixes = (f".replaced{number or ''}" for number in count())
    return next(suffix for suffix in suffixes if not (file + suffix).is_taken())


def _listed(folder: StorePath) -> list[str]:
    return [name for name in folder.names() if not names.is_ignored(name)]


def _is_copy_of(name: str, wanted: str) -> bool:
    plain = _COPY_MARK.sub("", name).casefold()
    if name == wanted or not plain.startswith(wanted.casefold()):
        return False
    rest = plain[len(wanted) :]
    return not rest or bool(_DOWNLOAD_SUFFIX.fullmatch(rest))


def _distance(a: str, b: str) -> int:
    """A rough one: how many of their words they do not share."""
    return len(set(re.findall(r"\w+", a)) ^ set(re.findall(r"\w+", b)))


def _part_groups(listed: list[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in listed:
        if _UNNAMED_PART.fullmatch(name):
            groups[""].append(name)
        elif (part := _ANY_PART.fullmatch(name)) and not shard_names.split_shard(name):
            groups[part["whole"]].append(name)
    return [_in_order(group) for group in groups.values() if len(group) > 1]


def _in_order(parts: list[str]) -> list[str]:
    return sorted(parts, key=lambda name: (len(name), name))


def _namesakes(wanted: StorePath) -> list[StorePath]:
    """In the folder above and in those below, where unpacking an archive may have put it."""
    below = (child for child in wanted.parent.children() if child.is_folder())
    return [f / wanted.name for f in (wanted.parent / "..", *islice(below, _MAX_SUBFOLDERS))]


def _is_in_use(file: StorePath) -> bool:
    """Whether it belongs to another checkpoint, which must not be robbed of it."""
    owner = names.owner_of(file.name)
    if owner is None:
        shard = shard_names.split_shard(file.name)
        others = shard_names.shards(*shard) if shard else ()
        return any(file.with_name(name).is_file() for name in others if name != file.name)
    if owner.index == file.name:
        return bool(names.data_files(file.with_name(owner.prefix)))
    return format_of(file.with_name(owner.index)) is not None
