"""Fetching ranges of the very object that was opened, in the best way that each store has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeAlias

from ckptcodec.storage.remote.options import speaks

Info: TypeAlias = Mapping[str, Any]
#: Takes a file system, a start and a stop. Raises FileNotFoundError if that version is gone.
Fetch: TypeAlias = Callable[[Any, int, int], bytes]

_VERSIONS = ("ETag", "etag", "generation", "blob_id", "xet_hash", "mtime", "modify", "created")
_HUB_PREFIXES = {"model": "", "dataset": "datasets/", "space": "spaces/"}


def fetcher(fs: Any, url: str, opened: Info) -> Fetch:
    if speaks(fs, "s3"):
        return _by_if_match(url, opened)
    if speaks(fs, "gs") and opened.get("generation"):
        return _as_it_is(url, generation=opened["generation"])
    if speaks(fs, "hf") and (pinned := _at_its_commit(fs, url)):
        _require_same(fs.info(pinned), opened)
        return _as_it_is(pinned, cache_type="none")
    return _checked_afterwards(url, opened)


def _as_it_is(url: str, **options: str) -> Fetch:
    """Where the URL or the options name one version."""
    return lambda fs, start, stop: bytes(fs.cat_file(url, start, stop, **options))


def _by_if_match(url: str, opened: Info) -> Fetch:
    """An open file of s3fs's sends its ETag with each request."""
    idle: dict[int, list[Any]] = {}  # each has a position, so each thread takes its own

    def fetch(fs: Any, start: int, stop: int) -> bytes:
        files = idle.setdefault(id(fs), [])
        try:
            file = files.pop()
        except IndexError:
            file = fs.open(url, "rb", cache_type="none")
            _require_same(file.details, opened)
        file.seek(start)
        data = bytes(file.read(stop - start))
        files.append(file)
        return data

    return fetch


def _checked_afterwards(url: str, opened: Info) -> Fetch:
    def fetch(fs: Any, start: int, stop: int) -> bytes:
        data = _read(fs, url, start, stop)
        fs.invalidate_cache()
        _require_same(fs.info(url), opened)
        return data

    return fetch


def _read(fs: Any, url: str, start: int, stop: int) -> bytes:
    if speaks(fs, "sftp"):
        with fs.open(url, "rb") as file:  # readv has many requests under way at once
            return b"".join(file.readv([(start, stop - start)]))
    return bytes(fs.cat_file(url, start, stop))


def _at_its_commit(fs: Any, url: str) -> str | None:
    """The URL with the commit that its branch is at; None in a bucket, which has no commits."""
    from huggingface_hub import HfApi

    path = fs.resolve_path(url)
    if (prefix := _HUB_PREFIXES.get(getattr(path, "repo_type", ""))) is None:
        return None
    hub = HfApi(endpoint=fs.endpoint, token=fs.token)
    commit = hub.repo_info(path.repo_id, repo_type=path.repo_type, revision=path.revision).sha
    return commit and f"hf://{prefix}{path.repo_id}@{commit}/{path.path_in_repo}"


def _require_same(now: Info, opened: Info) -> None:
    field = next((field for field in _VERSIONS if opened.get(field) and now.get(field)), "size")

    def identity(info: Info) -> tuple[object, ...]:
        # FTP's times are in whole seconds, but many servers also tell one file from the next.
        return info["size"], _version(info[field]), info.get("unique")

    if identity(now) != identity(opened):
        raise FileNotFoundError


def _version(value: object) -> str:
    """A listing and a reply may spell one ETag or time in two ways."""
    return str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
