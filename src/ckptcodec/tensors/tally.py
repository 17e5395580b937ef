"""Counting what turns up in tensors as they are read, such as overflows."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from typing import Generic, TypeVar

from ckptcodec.core.regions import Region, Shape

Key = TypeVar("Key", bound=Hashable)


class Tally(Generic[Key]):
    """Each element counts once, though a writer go over it twice or a worker repeat its task.

    So counts are kept by the span of elements that they were found in.
    """

    def __init__(self) -> None:
        self._spans: dict[Key, list[tuple[int, int, int]]] = {}  # first, last and count, in order

    def add(self, key: Key, count: int, chunk: Region, shape: Shape) -> None:
        if count:
            first = chunk.position_in(Region.whole(shape))
            self._add(key, (first, first + chunk.size - 1, count))

    def update(self, other: Tally[Key]) -> None:
        for key, spans in list(other._spans.items()):
            for span in list(spans):
                self._add(key, span)

    def totals(self) -> dict[Key, int]:
        return {key: sum(count for _, _, count in spans) for key, spans in self._spans.items()}

    def _add(self, key: Key, span: tuple[int, int, int]) -> None:
        spans = self._spans.setdefault(key, [])
        at = bisect_left(spans, span)
        meets_earlier = at > 0 and spans[at - 1][1] >= span[0]
        meets_later = at < len(spans) and spans[at][0] <= span[1]
        if not meets_earlier and not meets_later:
            spans.insert(at, span)
