"""What a table's column holds, and how much it is missed where there is no room for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple


class Column(NamedTuple):
    title: str
    #: A "shape" keeps more of its width than text does. A "remark" is never cut, but goes under
    #: its row. A "variable" comes last, and is another name for what is in the first column.
    kind: Literal["text", "number", "shape", "remark", "variable"] = "text"
    #: On a narrow terminal, the column of least worth is dropped first. With None, it stays.
    worth: int | None = None
    #: A column that has only this is dropped before any other.
    usual: str = ""
    #: The style of a cell on a terminal.
    style: Callable[[str], str | None] = lambda cell: None
    #: Whether it is left out, title and all, if its cells are empty.
    is_optional: bool = False

    def heading(self, width_of_cells: int) -> str:
        return "" if self.is_optional and not width_of_cells else self.title.upper()


VARIABLE = Column("Variable", "variable", is_optional=True)
