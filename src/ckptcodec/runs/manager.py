"""``SnapshotManager``: numbered checkpoints of a training run, saved now or in the background."""

from __future__ import annotations

import contextvars
import json
import operator
import os
import platform
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal, Self

from ckptcodec.checkpoint import load
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine import saving
from ckptcodec.engine.target import choose_target, require_can_hold_all
from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.formats import registry
from ckptcodec.runs import pins
from ckptcodec.runs.folder import Folder, NoSuchSnapshotError
from ckptcodec.runs.manifest import Snapshot
from ckptcodec.runs.retention import Retention, ranked
from ckptcodec.runs.scan import Run
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor
from ckptcodec.tools.diff import Diff, diff
from ckptcodec.tools.inputs import Tensors, opened

_MAX_PENDING = 2  # each holds a copy of the arrays


@dataclass(frozen=True)
class StateSnapshotStats:
    total_snapshots: int = 0
    total_size_bytes: int = 0
    oldest_snapshot_id: int | None = None
    newest_snapshot_id: int | None = None


class SnapshotManager:
    """Keeps snapshots in ``directory``; all of them, unless told otherwise.

    A snapshot stays if any option wants it: ``keep_last`` the newest, ``keep_best`` the best by
    ``metric`` and ``mode``, ``keep_every`` the multiples of a step, and ``keep_interval`` one for
    so many seconds. Then ``max_bytes`` trims the oldest. The newest and the pinned always stay,
    and so does the newest from before the weights went NaN or Inf.

    ``format`` is that of new snapshots. With ``background``, they are written on another thread.
    ``steps`` is a pattern such as "fold1_epoch{step}", for a folder whose names leave doubt.
    Threads and processes may share a folder.
    """

    def __init__(
        self,
        directory: AnyPath,
        keep_last: int | None = None,
        *,
        keep_best: int | None = None,
        metric: str | None = None,
        mode: str = "min",
        keep_every: int | None = None,
        keep_interval: float | timedelta | None = None,
        max_bytes: int | None = None,
        format: Literal["bundle", "v3"] = "bundle",
        background: bool = False,
        steps: str | None = None,
    ) -> None:
        if isinstance(keep_interval, timedelta):
            keep_interval = keep_interval.total_seconds()
        self._retention = Retention(
            keep_last, keep_best, metric, mode, keep_every, keep_interval, max_bytes
        )
        restorable = {f.name: f for f in registry.formats() if f.tf_can_restore}
        if format not in restorable:
            known = " or ".join(f'"{name}"' for name in restorable)
            raise InvalidArgumentError(f"a snapshot is {known}, not {format!r}")
        self._format = restorable[format]
        path = resolve(directory).absolute()
        if not path.store.is_local:
            raise InvalidArgumentError("snapshots need a local folder, which can be locked")
        if path.is_file():
            raise InvalidArgumentError("this is a file, not a folder", file=str(path))
        self._folder = Folder(path, steps, self._retention)
        self._is_background, self._pattern = background, steps
        self._background = Background()
        self._list()  # a manifest that we can't read is refused now

    def capture(
        self,
        tensors: Tensors,
        step: int | None = None,
        metrics: Mapping[str, float] | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        pinned: bool = False,
        background: bool | None = None,
    ) -> int:
        """Save ``tensors``, apply the retention, and return the new id.

        In the background, this returns once the arrays are copied, and a failure is raised by the
        next ``capture``, ``wait`` or ``close``.
        """
        is_background = self._is_background if background is None else background
        if not is_background:
            self._background.join()
        self._background.raise_failure()
        if self._pattern:
            raise InvalidArgumentError("a manager with a pattern of steps cannot name a capture")
        draft = _draft(step, metrics or {}, metadata or {}, pinned)
        with opened(tensors) as given:
            require_can_hold_all(self._format, given)
            if not is_background:
                with self._folder.claim_next() as (id, path):
                    self._write(replace(draft, id=id), path, given)
                return id

            def prepare() -> Callable[[], None]:
                nonlocal id
                copies, claim = {name: _copied(each) for name, each in given.items()}, ExitStack()
                id, path = claim.enter_context(self._folder.claim_next())

                def write() -> None:
                    with claim:
                        self._write(replace(draft, id=id), path, copies)

                return write

            self._background.submit(prepare)
        return id

    def get(self, id: int) -> Snapshot:
        return self._folder.find(id, self._scan()).snapshot()

    def latest(self) -> Snapshot | None:
        """The newest that is alive: neither abandoned by a restart nor still being saved."""
        return next((save.snapshot() for save in reversed(self._scan().alive)), None)

    def best(self, metric: str | None = None, mode: str | None = None) -> Snapshot | None:
        """By the manager's metric and mode, unless others are given. None if none has it."""
        if not (metric := metric or self._retention.metric):
            raise InvalidArgumentError("name the metric to go by")
        return next(iter(ranked(self._list(), metric, mode or self._retention.mode)), None)

    def restore(self, id: int | None = None) -> dict[str, Array]:
        """The tensors of a snapshot; by default, of the latest."""
        snapshot = self.latest() if id is None else self.get(id)
        if snapshot is None:
            raise NoSuchSnapshotError("there is no snapshot here", file=str(self._folder.path))
        return load(self._safest_path(snapshot))

    def diff(self, old_id: int, new_id: int, atol: float = 0.0, rtol: float = 0.0) -> Diff:
        old, new = (self._safest_path(self.get(id)) for id in (old_id, new_id))
        return diff(old, new, atol, rtol)

    def delete(self, id: int) -> None:
        """Delete a snapshot, even the newest or a pinned one."""
        self._folder.delete(self.get(id).id)

    def pin(self, id: int, pinned: bool = True) -> None:
        """Keep a snapshot whatever the retention or TensorFlow does; or with False, no longer."""
        self._folder.pin(self.get(id).id, bool(pinned))

    def prune(self, *, dry_run: bool = False) -> list[Snapshot]:
        """Apply the retention now, and return the snapshots that it deletes.

        Nothing goes before the newest that stays has passed its checksums. A damaged snapshot is
        neither counted nor deleted.
        """
        before = {each.id: each for each in self._list()}
        deleted = self._folder.prune(dry_run=dry_run).to_delete
        return [before.get(save.id) or save.snapshot() for save in deleted]

    def stats(self) -> StateSnapshotStats:
        if not (found := self._list()):
            return StateSnapshotStats()
        size = sum(snapshot.size for snapshot in found)
        return StateSnapshotStats(len(found), size, found[0].id, found[-1].id)

    def wait(self) -> None:
        """Return when every capture is durable, or raise what went wrong with one."""
        self._background.join()
        self._background.raise_failure()

    def close(self) -> None:
        """Wait for every capture. A manager holds nothing else that has to be closed."""
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Snapshot]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list())

    def __bool__(self) -> bool:
        return True  # or `if manager:` would skip the first capture

    def _scan(self) -> Run:
        self._background.join()
        return self._folder.scan()

    def _list(self) -> list[Snapshot]:
        return [save.snapshot() for save in self._scan().saves]

    def _safest_path(self, snapshot: Snapshot) -> str:
        """A pin's own files, since TensorFlow may replace the others at any moment."""
        pin = pins.folder_of(self._folder.path, snapshot.id)
        has_pin = snapshot.pinned and pin.is_folder()
        return (pin / os.path.basename(snapshot.path)).key if has_pin else snapshot.path

    def _write(self, draft: Snapshot, path: StorePath, tensors: Mapping[str, LazyTensor]) -> None:
        target = choose_target(path, self._format.name)
        saving.save(target, tensors)
        files = tuple(file.key for file in target.files)
        size = sum(map(os.path.getsize, files))
        self._folder.add(replace(draft, path=path.key, files=files, size=size))


def _draft(
    step: int | None, metrics: Mapping[str, float], metadata: Mapping[str, Any], pinned: bool
) -> Snapshot:
    """All but the files, checked and copied before anything is written."""
    try:
        numbers = {str(name): float(value) for name, value in metrics.items()}
        plain = json.loads(json.dumps(dict(metadata), allow_nan=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"metrics must be numbers, and metadata JSON: {error}") from None
    step = None if step is None else operator.index(step)
    return Snapshot(0, "", (), 0, time.time(), platform.node(), step, numbers, plain, bool(pinned))


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"it has a {type(value).__name__}")


def _copied(tensor: LazyTensor) -> LazyTensor:
    values = tensor.read_all()  # of the caller's array, that is a view
    return ArrayTensor(values if values.flags.owndata else values.copy(), tensor.dtype)


class Background:
    """The threads are no daemons, so the interpreter finishes them before it exits."""

    def __init__(self) -> None:
        self._room = threading.Semaphore(_MAX_PENDING)
        self._lock = threading.Lock()
        self._last: threading.Thread | None = None
        self._failures: deque[BaseException] = deque()
        weakref.finalize(self, _warn_of, self._failures)

    def submit(self, prepare: Callable[[], Callable[[], None]]) -> None:
        """Wait for room, call ``prepare`` here, and call what it returns there."""
        self._room.acquire()
        try:
            job = prepare()
            with self._lock:
                arguments = (self._run, job, self._last)
                self._last = threading.Thread(target=contextvars.copy_context().run, args=arguments)
                self._last.start()
        except BaseException:
            self._room.release()
            raise

    def join(self) -> None:
        with self._lock:
            last = self._last
        if last:
            last.join()

    def raise_failure(self) -> None:
        """Raise the first failure since the last call, noting any others on it."""
        if self._failures:
            first = self._failures.popleft()
            while self._failures:
                first.add_note(f"A later capture failed too: {self._failures.popleft()}")
            raise first

    def _run(self, job: Callable[[], None], before: threading.Thread | None) -> None:
        try:
            if before:
                before.join()
            job()
        except BaseException as failure:
            self._failures.append(failure)
        finally:
            self._room.release()


def _warn_of(failures: deque[BaseException]) -> None:
    for failure in failures:
        warn(f"a background capture failed, and nobody waited for it: {failure}")
