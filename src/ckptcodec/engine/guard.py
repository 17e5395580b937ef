"""The guard that every write goes through: which existing files it may replace.

``overwrite`` is the caller's permission:

    False   nothing is replaced
    None    a file of the write's own kind is replaced, unless that loses a part of the source
    True    any file is replaced

Whatever the permission, no write breaks a checkpoint that consists of several files.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from ckptcodec.core.regions import Region
from ckptcodec.discovery import names, state_file, unfinished
from ckptcodec.discovery.contents import is_complete, read_contents
from ckptcodec.discovery.find import format_of, members_of, shard_sets, with_other_shards
from ckptcodec.discovery.names import Location
from ckptcodec.errors import CheckpointError, DamageLog, InvalidArgumentError, some_of
from ckptcodec.formats import foreign, registry, shard_names
from ckptcodec.formats.base import Format
from ckptcodec.storage.local.file_set import require_can_fill
from ckptcodec.storage.open_files import OpenFiles
from ckptcodec.storage.source import CHUNK
from ckptcodec.storage.store import StorePath
from ckptcodec.storage.temporary import NEW, OLD

Overwrite: TypeAlias = bool | None
#: Where each tensor's slices lie, by the tensor's name.
Slices: TypeAlias = Mapping[str, Sequence[Region]]

_PERMISSION = "pass --force (overwrite=True)"
_SAMPLE = 4096  # bytes from each end of a file, by which our own reports are recognised


class Report(NamedTuple):
    """A kind of file that we write and that is not a checkpoint."""

    noun: str
    #: Matches the first and last bytes, joined, of a file that we wrote. None if we cannot tell.
    signature: re.Pattern[bytes] | None = None

    def require_writable(self, path: StorePath, overwrite: Overwrite) -> None:
        path.store.require_replaceable(path.key)
        if not path.is_taken():
            return
        owner = names.owner_of_data(path.name)
        if owner or format_of(path) or _role_in_a_checkpoint(path):
            message = f"this file belongs to a checkpoint, so {self.noun} never replaces it"
            raise InvalidArgumentError(message, file=str(path), advice="give another name")
        if overwrite is None and not self._is_own(path):
            raise _foreign(path, self.noun)
        if overwrite is False:
            raise _exists(path)

    def write(self, path: StorePath, content: bytes, overwrite: Overwrite) -> None:
        self.require_writable(path, overwrite)
        path.write(content)

    def _is_own(self, path: StorePath) -> bool:
        if not path.is_file():  # a dangling link
            return True
        with path.open() as source:
            size = min(_SAMPLE, source.size)
            ends = source.read(0, size) + source.read(source.size - size, size)
        return not ends or bool(self.signature and self.signature.match(ends))


PAGE = Report(
    "a page",
    re.compile(
        rb'<!doctype html>\s+<html lang="en">\s+<meta charset="utf-8">\s+<meta http-equiv='
        rb""""Content-Security-Policy" content="default-src 'none'; style-src 'sha256-"""
    ),
)
TRACE = Report("a trace", re.compile(rb'(?s)\{"traceEvents": \[.*"otherData": \{.*"io_wait_time"'))
RULES = Report("a rules file")


def require_replaceable(
    files: Sequence[StorePath], superseded: Callable[[], list[StorePath]], overwrite: Overwrite
) -> None:
    """Refuse to write a checkpoint's ``files`` if they, or what they supersede, have to stay."""
    for file in files:
        file.store.require_replaceable(file.key)
    taken = [file for file in files if file.is_taken()]
    # A data file has no signature, and vouches for an index that is too damaged to have one.
    for file in (file for file in taken if not names.owner_of_data(file.name)):
        if role := _role_in_a_checkpoint(file):
            raise InvalidArgumentError(role, file=str(file))
        if not overwrite and not _is_our_checkpoint(file):
            raise _foreign(file, "a checkpoint")
    if overwrite is False and (old := taken or superseded()):
        raise _exists(old[0])


def require_model_replaceable(
    file: StorePath, overwrite: Overwrite, *, is_same_model: bool
) -> None:
    """New values for a model are like a save over a checkpoint. Another model needs permission."""
    file.store.require_replaceable(file.key)
    if file.is_taken() and (overwrite is False or not (overwrite or is_same_model)):
        raise _exists(file)
    if not is_same_model and (role := _role_in_a_checkpoint(file)) and file.is_taken():
        raise InvalidArgumentError(role, file=str(file))


def require_source_kept(
    replaced: Iterable[StorePath],
    sources: Iterable[StorePath],
    losses: Sequence[str],
    overwrite: Overwrite,
    *,
    is_model_kept: bool = False,
) -> None:
    """Refuse to replace a file that the job reads, if the result lacks something of it.

    ``losses`` name what the result lacks, such as "3 tensors".
    """
    read = {file.outermost().canonical() for file in sources}
    for file in (file for file in replaced if file.canonical() in read):
        if not (is_model_kept or names.owner_of_data(file.name) or _is_our_checkpoint(file)):
            message = f"the source is {_what_is(file)}, which we cannot write, and would be lost"
            raise InvalidArgumentError(message, file=str(file), advice="give another target")
        if losses and not overwrite:
            raise InvalidArgumentError(
                f"the target is also the source, which would lose {' and '.join(losses)}",
                file=str(file),
                advice=f"give another target, or {_PERMISSION}",
            )


def require_set_kept_whole(path: StorePath, format: Format, new: Callable[[], Slices]) -> None:
    """If ``path`` is one shard of a set, refuse ``new`` contents that do not fit the others."""
    others, listed = other_shards(path)
    if not others and not listed:
        return
    their_format, theirs = slices_in(others)
    ours, old = new(), slices_in([path])[1]

    def overlaps(name: str) -> bool:
        return any(a == b or a.intersect(b) for a in ours[name] for b in theirs[name])

    def shrinks(name: str) -> bool:
        return sum(r.size for r in ours.get(name, ())) < sum(r.size for r in old[name])

    if their_format and their_format is not format:
        fault = f'the others are in format "{their_format.name}"'
    elif twice := sorted(filter(overlaps, ours.keys() & theirs.keys())):
        fault = f"another shard has {some_of(list(map(repr, twice)))} too"
    elif lost := {*filter(shrinks, old.keys() & theirs.keys()), *listed.difference(ours)}:
        fault = f"the set needs {some_of(sorted(map(repr, lost)))} from it"
    else:
        return
    raise InvalidArgumentError(
        f"this is one shard of a set, which would be left broken: {fault}",
        file=str(path),
        advice="save to a new name",
    )


def require_new_folder(folder: StorePath, overwrite: Overwrite) -> None:
    """An export goes into a folder that exists only with permission."""
    require_can_fill(folder.key)
    if folder.exists() and not overwrite:
        message = f"this exists already; to replace the export's files in it, {_PERMISSION}"
        raise InvalidArgumentError(message, file=str(folder))


def require_new_model_file(
    file: StorePath, sources: Iterable[StorePath], overwrite: Overwrite
) -> None:
    """An export replaces a file only with permission, and never its own source."""
    require_files_in(file.parent, [file.name], sources)
    if file.is_taken() and not overwrite:
        raise _exists(file)


def require_files_in(
    folder: StorePath, written: Iterable[str], sources: Iterable[StorePath]
) -> None:
    """Refuse to export a file over a folder, or over a file of the source."""
    read = {file.outermost().canonical() for file in sources}
    for file in map(folder.__truediv__, written) if folder.exists() else ():
        file.store.require_replaceable(file.key)
        if file.canonical() in read:
            message = "this is the source, which an export never replaces"
            raise InvalidArgumentError(message, file=str(file), advice="give another target")


def require_state_file(path: StorePath) -> None:
    """Refuse to write a state file over anything else."""
    path.store.require_replaceable(path.key)
    if path.is_file() and not state_file.has_its_content(path):
        message = f"this has the state file's name, but is {_what_is(path)}"
        raise InvalidArgumentError(message, file=str(path), advice="rename it")


def other_shards(path: StorePath) -> tuple[list[StorePath], set[str]]:
    """The other shards of the set that ``path`` is in, and the names that an index lists in it."""
    listed: set[str] = set()
    if shard := shard_names.split_shard(path.name):
        sets = shard_sets(path.with_name(shard[0]), shard[1])
        files = [file for each in sets for file in each.files]
    else:
        files = list(with_other_shards(Location(path, ())).files)
    if files or path.is_file():
        maps = (path.with_name(name) for name in path.parent.names() if name.endswith(".json"))
        for members in (each for each in map(members_of, maps) if path.name in each):
            files, listed = list(map(path.with_name, members)), members[path.name]
    return [file for file in files if file != path and file.is_file()], listed


def slices_in(shards: Sequence[StorePath]) -> tuple[Format | None, Slices]:
    """The format of the shards and what they hold, as far as they can be read."""
    if not (readable := tuple(filter(format_of, shards))):
        return None, {}
    with OpenFiles() as files:
        location = Location(readable[0], readable)
        _, found = read_contents(location, files, verify=False, on_error=DamageLog())
        slices = {name: [part.region for part in t.slices] for name, t in found.tensors.items()}
    return format_of(readable[0]), slices


def _role_in_a_checkpoint(file: StorePath) -> str | None:
    """These paths open a checkpoint, but a file written there would destroy something else."""
    if shards := members_of(file):
        return f"this is the index of {some_of(list(shards), 2)}; save to a new name"
    if (format := format_of(file)) and format.writer:
        return None
    advice = "save to the checkpoint's own prefix"
    if file.name.endswith(names.GRAPH) or file.name in names.SAVED_MODEL_FILES:
        return f"this belongs to a model's graph; {advice}"
    with suppress(PermissionError, FileNotFoundError):  # another save may have moved it
        if file.is_file() and state_file.latest(file, limit=_SAMPLE):
            return f"this is a state file; {advice}"
    return None


def _is_our_checkpoint(file: StorePath) -> bool:
    """Whether it is in a format that we write, or is what damage has left of such a file."""
    before = file.stat()
    if format := format_of(file):
        with suppress(FileNotFoundError), file.open() as source:
            return format.writer is not None and not format.holds_other_files(source)
        return True
    owner = names.owner_of(file.name)
    has_data = owner and names.data_files(file.with_name(owner.prefix))
    is_being_saved = file.stat() != before
    return bool(before is None or has_data or is_being_saved or _is_wreck(file))


def _is_wreck(file: StorePath) -> bool:
    """Whether it is all zeros, as after a power cut, or only its suffix still tells what it was."""
    with suppress(PermissionError), file.open() as source:
        sizes = ((at, min(CHUNK, source.size - at)) for at in range(0, source.size, CHUNK))
        if not any(source.read(*each).strip(b"\0") for each in sizes):
            return True
        head = source.read(0, min(_SAMPLE, source.size))
        is_binary = b"\0" in head and not foreign.identify(source)
        return bool(registry.by_suffix(file.name)) and is_binary
    return False


def _what_is(file: StorePath) -> str:
    if format := format_of(file):
        return "a checkpoint with other files in it" if format.writer else format.noun
    try:
        with file.open() as source:
            known = foreign.identify(source)
    except PermissionError:
        return "a file that we have no permission to read"
    return known.what if known else "a file of a kind that we do not know"


def _foreign(file: StorePath, wanted: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"this is {_what_is(file)}, and not {wanted} that ckptcodec writes",
        file=str(file),
        advice=f"give another name, or to replace it, {_PERMISSION}",
    )


def _exists(file: StorePath) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"this exists already; to replace it, {_PERMISSION}", file=str(file)
    )


def prefix_to_replace(path: StorePath, format: Format) -> StorePath:
    """Saving to an index or a data file means its checkpoint, and only in that one's format."""
    owner = names.owner_of(path.name)
    if owner is None:
        return path
    existing = format_of(path.with_name(owner.index))
    if existing is None and names.data_files(path.with_name(owner.prefix)):
        existing = names.format_of_index(owner.index)  # whose index is lost or damaged
    if existing is None or not existing.has_index:
        return path
    prefix = path.with_name(owner.prefix)
    if existing is not format:
        raise InvalidArgumentError(
            f"this is a file of the {existing.name} {prefix}; "
            f'pass format="{existing.name}" to replace that',
            file=str(path),
        )
    return prefix


def format_at(path: StorePath) -> Format | None:
    """The format of the checkpoint that a save to ``path`` replaces, if it is one that we write."""
    prefix = path.with_name(owner.prefix) if (owner := names.owner_of(path.name)) else path
    files = [path, *(file for each in shard_sets(path) for file in each.files)]
    own = next((f for f in map(format_of, files) if f and f.writer and not f.has_index), None)
    for index in map(prefix.with_name, names.indexes_for(prefix.name)):
        indexed = names.format_of_index(index.name)
        is_there = format_of(index) is indexed or superseded_data(prefix, indexed, ())
        if not (is_there and indexed.writer):
            continue
        if own and path.is_file():
            raise InvalidArgumentError(
                f"both a {own.name} file and a {indexed.name} have this name",
                file=str(path),
                advice=f'say which to replace, with format="{own.name}" or "{indexed.name}"',
            )
        return indexed
    return own


def compression_at(path: StorePath, format: Format) -> str | None:
    """The compression to keep, if ``path`` is a file of this format."""
    if format_of(path) is not format:
        return None
    with suppress(FileNotFoundError), path.open() as source:
        return format.compression_of(source)
    return None


def metadata_at(path: StorePath) -> Mapping[str, str]:
    """The metadata of the file at ``path``, if that is a checkpoint that opens."""
    with suppress(CheckpointError, OSError), OpenFiles() as files:
        return read_contents(Location(path, (path,)), files, verify=False)[1].metadata
    return {}


def superseded_data(
    prefix: StorePath, format: Format, written: Collection[StorePath]
) -> list[StorePath]:
    """The data files of another number of shards, which the new index knows nothing of."""

    def is_this_formats(file: StorePath) -> bool:
        return any(each.prefix == prefix.name for each in format.locate(file.name))

    others = (file for file in names.data_files(prefix) if file not in written)
    return list(filter(is_this_formats, others))


def superseded_shards(prefix: StorePath, written: Collection[StorePath]) -> list[StorePath]:
    """A file or a set of another number of shards, which could be opened instead of the new."""
    torn_counts = _torn_shard_counts(prefix)
    to_delete = []
    for rival in (Location(prefix, (prefix,)), *shard_sets(prefix)):
        if rival.files[0] in written:
            continue
        if len(rival.files) in torn_counts or _is_whole_checkpoint(rival):
            to_delete += [file for file in rival.files if file.is_taken()]
    return to_delete


def _torn_shard_counts(prefix: StorePath) -> set[int]:
    """A save that died during its renames may have left a part of a set, of these many shards."""
    counts = set()
    for save in unfinished.saves_to(prefix, committing=True):
        for shard_set in (*shard_sets(save + OLD), *shard_sets(save + NEW)):
            counts.add(len(shard_set.files))
    return counts - {1}


def _is_whole_checkpoint(location: Location) -> bool:
    """Nothing else may be deleted: a data set, or another program's file, has the same names."""
    format = format_of(location.files[0])
    if format is None or not format.is_tf_format or format.has_index:
        return False
    return is_complete(location)
