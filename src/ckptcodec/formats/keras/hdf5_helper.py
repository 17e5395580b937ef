"""The process in which h5py runs. ``hdf5`` starts it, and says why.

It is run as a script, and imports nothing of ckptcodec. It opens no file to read: the parent sends
it the bytes that it asks for. Both sides exchange frames:

    size of the JSON (u64 LE) | size of the payload (u64 LE) | JSON | payload

    parent   {"job": "list", "rows" or "repack", "size": of the file, "seconds": the limit, ...}
    helper   {"read": [offset, size]}, which the parent answers with a payload
             {"dataset": path, ...}, {"listed": true} and {"group": path, "attributes": {...}}
             {"rows": ...}, with the values as its payload
             {"copied": path}
             {"fault": text, "path": where}
             {"end": true}
"""

from __future__ import annotations

import io
import json
import os
import re
import signal
import struct
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

_HEADER = struct.Struct("<QQ")
_PAGE = 8 << 10
_MAX_PAGES = 1024
# A long list is cut into weight_names0, weight_names1 and so on.
_ATTRIBUTES = re.compile(
    r"(?:weight|layer)_names[0-9]*|name|(?:model|training)_config|keras_version|backend"
)


def send(pipe: IO[bytes], message: dict[str, Any], payload: bytes = b"") -> None:
    text = json.dumps(message).encode()
    pipe.write(_HEADER.pack(len(text), len(payload)) + text)
    pipe.write(payload)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    """Raises EOFError if the other side has ended."""

    def exactly(size: int) -> bytes:
        if len(data := pipe.read(size)) < size:
            raise EOFError
        return data

    text_size, payload_size = _HEADER.unpack(exactly(_HEADER.size))
    return json.loads(exactly(text_size)), exactly(payload_size)


class _Job(io.RawIOBase):
    """One request, and the parent's file as h5py reads it."""

    def __init__(self, request: dict[str, Any], incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._request, self._incoming, self._outgoing = request, incoming, outgoing
        self._position = 0
        self._page = lru_cache(_MAX_PAGES)(lambda number: self._fetch(number * _PAGE, _PAGE))

    def run(self) -> None:
        import h5py

        self._allow(self._request["seconds"])
        with self._reporting_faults(None), h5py.File(self, "r") as file:
            if self._request["job"] == "list":
                self._list(file)
            elif self._request["job"] == "repack":
                self._repack(file)
            else:
                self._rows(file[_encoded(self._request["path"])])
        self._allow(0)
        send(self._outgoing, {"end": True})

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._request["size"])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, size = self._position, len(buffer)
        if size > _PAGE:
            data = self._fetch(start, size)
        else:
            pages = range(start // _PAGE, (start + size - 1) // _PAGE + 1)
            data = b"".join(map(self._page, pages))[start % _PAGE :][:size]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, offset: int, size: int) -> bytes:
        if (size := min(size, self._request["size"] - offset)) <= 0 or offset < 0:
            return b""
        send(self._outgoing, {"read": [offset, size]})
        return receive(self._incoming)[1]

    def _allow(self, seconds: float) -> None:
        """End this process, whatever C code it is in, after so long. 0 lifts the limit."""
        if sys.platform != "win32":  # which has no such timer, so the parent keeps the time
            signal.setitimer(signal.ITIMER_PROF, seconds)  # processor time, so load does not count

    def _report(self, message: dict[str, Any], payload: bytes = b"") -> None:
        """Each result is progress, and starts the time limit afresh."""
        send(self._outgoing, message, payload)
        self._allow(self._request["seconds"])

    @contextmanager
    def _reporting_faults(self, path: str | None) -> Iterator[None]:
        try:
            yield
        except (EOFError, BrokenPipeError):
            raise
        except Exception as error:  # h5py has no class of its own for them
            self._report({"fault": f"{error!s:.200}", "path": path})

    def _list(self, file: Any) -> None:
        """A group's path ends in a slash, but the root's is empty."""
        import h5py

        groups, seen = [("", file)], {file["/"].id}
        for scope, group in groups:
            for path, found in self._children(scope, group):
                with self._reporting_faults(path):
                    if isinstance(found, h5py.Dataset):
                        self._report({"dataset": path, **_described(found)})
                    elif isinstance(found, h5py.Group) and found.id not in seen:
                        seen.add(found.id)
                        groups.append((f"{path}/", found))
        self._report({"listed": True})  # damaged text is what most often hangs HDF5, so it is last
        for scope, group in groups:
            with self._reporting_faults(None):
                keys = [key for key in group.attrs if _ATTRIBUTES.fullmatch(str(key))]
                self._report(
                    {"group": scope, "attributes": {k: _text(group.attrs[k]) for k in keys}}
                )

    def _children(self, scope: str, group: Any) -> Iterator[tuple[str, Any]]:
        """A soft link is passed over: what it leads to has a name of its own."""
        import h5py

        links: list[bytes] = []
        with self._reporting_faults(scope or None):
            links = list(group.id)
        counts = Counter(links)
        for link, count in counts.items():
            path, found = scope + _text(link), None
            with self._reporting_faults(path):
                if count > 1:
                    raise ValueError("two objects have this name")
                kind = group.id.links.get_info(link).type
                if kind == h5py.h5l.TYPE_HARD:
                    found = group[link]
                elif kind != h5py.h5l.TYPE_SOFT:
                    self._report({"dataset": path, "external": "link"})
            yield path, found

    def _repack(self, file: Any) -> None:
        """Copy all but some data sets. Numbers get room as in memory, for the parent to fill."""
        import h5py

        without = set(self._request["without"])
        as_in_memory = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        as_in_memory.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        with h5py.File(self._request["to"], "w") as copy:
            groups, seen = [("", file, copy)], {file["/"].id}
            for scope, old, new in groups:
                _copy_attributes(old, new)
                for name in old:
                    path, link = scope + name, old.get(name, getlink=True)
                    if not isinstance(link, h5py.HardLink):
                        new[name] = link
                    elif not isinstance(found := old[name], h5py.Group):
                        if path not in without:
                            _copy_data_set(found, new, name, as_in_memory)
                    elif found.id in seen:
                        raise ValueError(f"the group {path} has two names")
                    elif not _lists_only(found, f"{path}/", without):
                        seen.add(found.id)
                        groups.append((f"{path}/", found, new.create_group(name)))
                    self._report({"copied": path})

    def _rows(self, data: Any) -> None:
        import numpy as np

        first, count = self._request["first"], self._request["count"]
        rows = data[first : first + count] if data.shape else data[()]
        if _type_name(data) != "string":
            self._report({"rows": None}, np.asarray(rows, data.dtype.newbyteorder("=")).tobytes())
            return
        strings = [bytes(each) for each in np.asarray(rows, object).reshape(-1)]
        self._report({"rows": list(map(len, strings))}, b"".join(strings))


def _copy_attributes(old: Any, new: Any) -> None:
    for key in old.attrs:
        new.attrs.create(key, old.attrs[key], dtype=old.attrs.get_id(key).dtype)


def _copy_data_set(data: Any, group: Any, name: str, properties: Any) -> None:
    if _type_name(data) in ("string", "no value"):
        group.copy(data, name)
        return
    dtype = data.dtype.newbyteorder("=")
    made = group.create_dataset(name, data.shape, dtype, dcpl=properties.copy())
    if not data.shape:  # h5py gives a scalar properties of its own
        made[()] = data[()]
    _copy_attributes(data, made)


def _lists_only(group: Any, scope: str, without: set[str]) -> bool:
    """Whether it is the optimizer's group of an .h5 file, and all that it lists is to go."""
    listed = _text(group.attrs.get("weight_names", ""))
    return bool(listed) and all(scope + name in without for name in listed)


def _described(data: Any) -> dict[str, Any]:
    import h5py

    if data.external or data.is_virtual:
        return {"external": "storage"}
    # An integer or a float may have any width and layout, which h5py converts to the nearest.
    usual = h5py.h5t.py_create(data.dtype, logical=True)
    is_as_in_memory = data.dtype.isnative and data.id.get_type() == usual
    properties = data.id.get_create_plist()
    filters = [properties.get_filter(i)[0] for i in range(properties.get_nfilters())]
    return {
        "type": _type_name(data),
        "shape": data.shape or (),
        "itemsize": data.dtype.itemsize,
        "stored": data.id.get_storage_size(),
        "offset": data.id.get_offset() if is_as_in_memory else None,
        "address": h5py.h5o.get_info(data.id).addr,
        "chunk_rows": (data.chunks or (1,))[0],
        "missing_filters": [number for number in filters if not h5py.h5z.filter_avail(number)],
    }


def _type_name(data: Any) -> str:
    import h5py

    if data.shape is None:
        return "no value"
    if h5py.check_string_dtype(data.dtype):
        return "string"
    # HDF5 has no bfloat16, and Keras stores it as opaque bytes.
    return "bfloat16" if data.dtype == "V2" else str(data.dtype.name)


def _text(value: Any) -> Any:
    """An attribute's text, or list of texts."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return list(map(_text, value)) if getattr(value, "ndim", 0) else str(value)


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not be taken for a frame
    while True:
        _Job(receive(sys.stdin.buffer)[0], sys.stdin.buffer, outgoing).run()


if __name__ == "__main__":
    _serve()
