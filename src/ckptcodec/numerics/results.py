"""The results of a tool, kept as a frame. A tensor's object is made when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

from ckptcodec.core import columns, frames
from ckptcodec.core.frames import Frame
from ckptcodec.numerics.histogram import of_bins

Result = TypeVar("Result")


class Results(Sequence[Result]):
    """``kind`` takes a row's fields by name. The ``histogram`` field is packed until then."""

    def __init__(self, kind: Callable[..., Result], frame: Frame) -> None:
        self._kind, self._frame = kind, frame

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        if isinstance(row := range(len(self))[index], range):
            return [self[each] for each in row]
        fields = {field: values[row] for field, values in self._frame.items()}
        return self._kind(**fields | {"histogram": of_bins(fields["histogram"])})

    def __len__(self) -> int:
        return frames.length(self._frame)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Results | list) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(list(self))


class ResultsByName(Mapping[str, Result]):
    """The frames are sorted by their ``name`` field, which ``kind`` does not take."""

    def __init__(self, kind: Callable[..., Result], found: Iterable[Frame]) -> None:
        frame = frames.stacked(list(found))
        self._names: list[str] = frame.pop("name", [])
        self._results = Results(kind, frame)

    def __getitem__(self, name: Any) -> Result:
        if not isinstance(name, str) or (row := columns.find(self._names, name)) < 0:
            raise KeyError(name)
        return self._results[row]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))
