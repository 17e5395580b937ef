"""Looking for a lost file under the names that browsers, drives and people give it."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from difflib import SequenceMatcher
from typing import NamedTuple

from ckptcodec.discovery.diagnosis import trial
from ckptcodec.formats import naming
from ckptcodec.formats.detect import format_of
from ckptcodec.storage.files import list_folder
from ckptcodec.storage.paths import shell_word
from ckptcodec.storage.source import JoinedSource, ReopeningSource, Source

_MAX_TRIALS = 20  # for one file; a hint is not worth a long search
_MAX_FILES = 200

_COPY_MARK = re.compile(r"(?i) ?\([0-9]+\)|(?: -)? copy(?: [0-9]+)?|^copy of |-0[0-9]{2}(?=\.|$)")
_ADDED_SUFFIX = re.compile(r"(?s)[.? ].*|_(?:download|raw).*")
_PART = re.compile(
    r"(?s)(?P<whole>.+?)(?:[._-]?(?:part|split|chunk)[._-]?|[._-])(?P<number>[a-z]{2}|[0-9]+)"
)
_UNNAMED_PART = re.compile(r"(?P<whole>x)(?P<number>[a-z]{2}|[0-9]{2})")  # split's default
_UNFINISHED = (".crdownload", ".part", ".partial", ".download")
_INDEX_WITH_MORE = re.compile(rf"(?si)(.*){re.escape(naming.INDEX)}")


class _Repair(NamedTuple):
    sources: list[str]  # one file, or its parts
    target: str

    def source(self) -> Source:
        return JoinedSource(self.target, [ReopeningSource(file) for file in self.sources])

    def finding(self) -> str:
        first, last, target = map(
            os.path.basename, (self.sources[0], self.sources[-1], self.target)
        )
        if first == last:
            return f"{first!r} is {target} under another name"
        return f"{first!r} to {last!r} are the parts of {target}"

    def command(self) -> str:
        sources, target = " ".join(map(shell_word, self.sources)), shell_word(self.target)
        return f"mv {sources} {target}" if len(self.sources) == 1 else f"cat {sources} > {target}"


def advice(file: str) -> str | None:
    """For a file that is missing, cut short or no checkpoint, or a prefix that leads nowhere."""
    searches: list[tuple[str, str | None]] = [(wanted, None) for wanted in _wanted(file)]
    if os.path.isfile(file):  # it may itself be a part or a copy of what is missing
        searches += [(wanted, file) for wanted in _missing_in(os.path.dirname(file))]
    for wanted, made_from in searches:
        repairs = _repairs(wanted, {}, made_from)
        prefixes = {
            naming.prefix_of(p) for repair in repairs for p in (*repair.sources, repair.target)
        }
        if repairs and (not made_from or naming.prefix_of(made_from) in prefixes):
            return _described(repairs)
    return next(filter(None, map(_remnant, _wanted(file))), None)


def advice_for_folder(folder: str) -> str | None:
    for wanted in _missing_in(folder):
        if repairs := _repairs(wanted, {}):
            return _described(repairs)
    return None


def _described(repairs: list[_Repair]) -> str:
    findings = ", and ".join(repair.finding() for repair in repairs)
    commands = " && ".join(repair.command() for repair in repairs)
    return f"by size and content, {findings}. Mend it with: {commands}"


def _wanted(file: str) -> list[str]:
    if pattern := naming.split_pattern(file):
        shards = naming.shards(pattern[0], pattern[1] or 0)
        return [shard for shard in shards if not os.path.exists(shard)][:_MAX_TRIALS]
    if os.path.exists(file) or naming.split_shard(file) or file.endswith(naming.INDEX):
        return [file]
    return [file + naming.INDEX, file]


def _missing_in(folder: str) -> list[str]:
    """The files that are not there, though the names of others suggest that they should be."""
    wanted = naming.lacking_indexes(folder)
    with_data = set(map(naming.bundle_of_data_file, list_folder(folder)))
    for name in _names(folder):
        plain = _COPY_MARK.sub("", name)
        if index := _INDEX_WITH_MORE.match(plain):
            wanted.append(index[1] + naming.INDEX)
        if part := _PART.fullmatch(name):
            wanted.append(part["whole"])
        if data := re.match(r"(?s).*\.data-[0-9]{5}-of-[0-9]{5}", plain):
            wanted.append(data[0])
        if name.endswith(naming.INDEX) and name.removesuffix(naming.INDEX) not in with_data:
            wanted += naming.data_files(name.removesuffix(naming.INDEX), 1)
    paths = (os.path.join(folder, name) for name in dict.fromkeys(wanted))
    return [path for path in paths if not os.path.exists(path)][:_MAX_TRIALS]


def _repairs(
    file: str, stand_ins: dict[str, Source], made_from: str | None = None
) -> list[_Repair]:
    """What puts ``file`` in place, and then the other files that its checkpoint lacks."""
    for repair, is_named_alike in _candidates(file, made_from):
        tried = stand_ins | {file: repair.source()}
        outcome = trial.attempt(file, tried)
        if outcome is None or not (is_named_alike or outcome.is_cross_checked):
            continue
        first_part = stand_ins | {file: _Repair(repair.sources[:1], file).source()}
        if len(repair.sources) > 1 and trial.attempt(file, first_part):
            continue  # they are no parts, but the checkpoints of several steps
        repairs = _to_the_shorter_prefix(repair)
        if repairs == [repair] and not stand_ins:
            for other in outcome.lacking[:_MAX_TRIALS]:
                repairs += _repairs(other, tried)
        return repairs
    if not stand_ins and (index := _misnamed_index(file)):
        return _repairs(index, {}, made_from)
    return []


def _misnamed_index(data_file: str) -> str | None:
    """An index that was opened by a name such as m.index.txt looks for m.index.data-*."""
    prefix = naming.bundle_of_data_file(data_file)
    if prefix is None or os.path.exists(prefix + naming.INDEX):
        return None
    lacking = naming.lacking_indexes(os.path.dirname(prefix))
    if prefix.endswith(naming.INDEX):
        return prefix
    return os.path.join(os.path.dirname(prefix), lacking[0]) if lacking else None


def _to_the_shorter_prefix(repair: _Repair) -> list[_Repair]:
    """Where an index and its data go by two prefixes, it is the longer that has gained a mark."""
    source = repair.sources[0]
    ours, theirs = naming.prefix_of(repair.target), naming.prefix_of(source)
    is_same_role = source.removeprefix(theirs) == repair.target.removeprefix(ours)
    if len(repair.sources) > 1 or not is_same_role or len(theirs) >= len(ours):
        return [repair]
    files = [ours + naming.INDEX, *naming.existing_shards(ours + naming.DATA)]
    others = [_Repair([f], theirs + f.removeprefix(ours)) for f in files if os.path.isfile(f)]
    is_free = not any(os.path.lexists(other.target) for other in others)
    return others if others and is_free else [repair]


def _candidates(file: str, made_from: str | None) -> list[tuple[_Repair, bool]]:
    """Each with whether its name suggests ``file``. The likeliest come first."""
    folder, wanted = os.path.split(file)
    names = [name for name in _names(folder) if name != wanted]
    groups = [[name] for name in names] + _parts(names)

    def is_named_alike(group: list[str]) -> bool:
        plain = _COPY_MARK.sub("", group[0]).casefold()
        if not plain.startswith(wanted.casefold()):
            return False
        rest = plain[len(wanted) :]
        return len(group) > 1 or not rest or bool(_ADDED_SUFFIX.fullmatch(rest))

    # Only in a bundle can one file vouch for another, whatever that is called.
    is_bundles = wanted.endswith(naming.INDEX) or naming.bundle_of_data_file(wanted) is not None
    given = made_from and os.path.basename(made_from)
    likely = [g for g in groups if is_named_alike(g) or (is_bundles and (not given or given in g))]
    likely.sort(
        key=lambda g: (not is_named_alike(g), -SequenceMatcher(a=g[0], b=wanted).quick_ratio())
    )
    found = [
        (_Repair([os.path.join(folder, n) for n in g], file), is_named_alike(g)) for g in likely
    ]
    return [each for each in found if not _is_in_use(each[0].sources[0])][:_MAX_TRIALS]


def _names(folder: str) -> list[str]:
    names = (name for name in list_folder(folder) if not naming.is_companion(name))
    finished = [name for name in names if naming.without_leftover_suffix(name) == name]
    return [name for name in finished[:_MAX_FILES] if os.path.isfile(os.path.join(folder, name))]


def _parts(names: list[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in names:
        match = _UNNAMED_PART.fullmatch(name) or _PART.fullmatch(name)
        if match and not naming.split_shard(name):
            groups[match["whole"]].append(name)
    return [sorted(group, key=lambda n: (len(n), n)) for group in groups.values() if len(group) > 1]


def _is_in_use(file: str) -> bool:
    """Whether it belongs to another bundle, which must not be robbed of it."""
    if (prefix := naming.bundle_of_data_file(file)) is not None:
        return format_of(prefix + naming.INDEX) == "bundle"
    data = file.removesuffix(naming.INDEX) + naming.DATA
    return file.endswith(naming.INDEX) and bool(naming.existing_shards(data))


def _remnant(file: str) -> str | None:
    """What stands for the file, without being all of it."""
    folder, name = os.path.split(file)
    for suffix in _UNFINISHED:
        if os.path.isfile(file + suffix):
            return f"its download, {name + suffix!r}, has not finished; let it, or resume it"
    if os.path.exists(file):
        return None
    for suffix, command in ((".gz", "gunzip"), (".xz", "unxz"), (".bz2", "bunzip2")):
        if os.path.isfile(file + suffix):
            return f"it seems to have been compressed; try: {command} {shell_word(file + suffix)}"
    if os.path.isfile(os.path.join(folder, f".{name}.icloud")):
        return f"macOS has moved it to iCloud; fetch it with: brctl download {shell_word(file)}"
    parts = [g for g in _parts(_names(folder)) if g[0].startswith(name)]
    if parts and naming.split_shard(name):
        return f"{parts[0][0]!r} to {parts[0][-1]!r} look like its parts, but do not add up to it"
    for companion in (f"._{name}", f"{name}:Zone.Identifier"):
        if os.path.isfile(os.path.join(folder, companion)):
            return f"{companion!r} holds only its attributes; copy the file itself too"
    return None
