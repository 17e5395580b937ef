"""Which tensors a page shows, if there are more than a browser can lay out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ckptcodec.cli import output
from ckptcodec.core import frames
from ckptcodec.core.frames import Frame

MAX_ROWS = 20_000


class Shortlist:
    """Of the results that pass through, it keeps those with the least ``keys``, in their order."""

    def __init__(self, keys: Callable[[Frame], Sequence[Any]]) -> None:
        self._keys = keys
        self._held: list[Frame] = []
        self._count = 0

    def through(self, found: Iterable[Frame]) -> Iterator[Frame]:
        for frame in found:
            self._held.append(frame)
            self._count += frames.length(frame)
            if sum(map(frames.length, self._held)) > 1.5 * MAX_ROWS:
                self._held = self.kept()
            yield frame

    def kept(self) -> list[Frame]:
        if self._count <= MAX_ROWS:
            return self._held
        keys = self._keys(whole := frames.stacked(self._held))
        rows = sorted(range(len(keys)), key=keys.__getitem__)[:MAX_ROWS]
        return [frames.picked(whole, sorted(rows))]

    def remarks(self, preferred: str) -> list[str]:
        """For the page and the terminal. ``preferred`` says which tensors have the least keys."""
        if self._count <= MAX_ROWS:
            return []
        text = (
            f"the page's table and charts have only {MAX_ROWS:,} of the {self._count:,} tensors; "
            f"{preferred} were preferred, and --include chooses others"
        )
        output.note(f"note: {text}")
        return [f"<p>T{text[1:]}.</p>"]
