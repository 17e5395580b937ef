"""Names with fields in them, such as layer_{n:d}/{rest}, which both match names and make them."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from ckptcodec.errors import InvalidArgumentError

Fields: TypeAlias = Mapping[str, str | int]

# Python's format syntax can also reach into attributes. A rules file is data, so that is refused.
_FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_SPEC = re.compile(r"|d|0[1-9][0-9]?d")


class Template:
    """The fields in ``numbers`` are numbers, though only the rule's other templates say so."""

    def __init__(self, text: str, numbers: Collection[str] = ()) -> None:
        self.text = text
        self._pieces = _pieces(text)
        specs = [(field, spec) for _, field, spec in self._pieces if field]
        self.fields = {field for field, _ in specs}
        self.numbers = {field for field, spec in specs if spec or field in numbers}
        self._widths = {field: int(spec[:-1] or 0) for field, spec in specs}

    def match(self, name: str) -> Fields | None:
        if not name.startswith(self._pieces[0][0]):  # which is far quicker to ask
            return None
        if not self.fields:
            return {} if name == self.fill({}) else None
        found = self._parser.parse(name)
        return None if found is None else dict(found.named)

    def fill(self, fields: Fields) -> str:
        return self.text.format_map(fields)

    def pieces(self, length: int) -> set[str]:
        """Texts of up to ``length`` characters, each of which is in every name that it matches."""
        literals = (literal for literal, _, _ in self._pieces if literal)
        return {s[at : at + length] for s in literals for at in range(max(1, len(s) - length + 1))}

    def example(self) -> str:
        """Something like the names that it matches."""
        return self.fill({field: 0 if field in self.numbers else "" for field in self.fields})

    @cached_property
    def _parser(self) -> Any:
        """With our own numbers, since the library's {n:d} also takes "-1", " 1" and "0x1F"."""
        import parse

        pattern = ""
        for literal, field, _ in self._pieces:
            pattern += literal.replace("{", "{{").replace("}", "}}")
            if field:
                pattern += (
                    f"{{{field}:number_{field}}}" if field in self.numbers else f"{{{field}}}"
                )
        types = {f"number_{field}": _number(self._widths[field]) for field in self.numbers}
        return parse.compile(pattern, types, case_sensitive=True)


def _number(width: int) -> Callable[[str], int]:
    import parse

    digits = f"(?:[0-9]{{{width}}}|[1-9][0-9]{{{width},99}})" if width else "[0-9]{1,99}"
    convert: Callable[[str], int] = parse.with_pattern(digits)(lambda text: int(text))
    return convert


def _pieces(text: str) -> list[tuple[str, str | None, str]]:
    """Each run of literal text, with the field that follows it and that field's format."""
    try:
        pieces = list(string.Formatter().parse(text))
    except ValueError:
        message = f"a brace in {text!r} has no partner; a literal one is written twice"
        raise InvalidArgumentError(message) from None
    for _, field, spec, conversion in pieces:
        is_plain = _FIELD_NAME.fullmatch(field or "") and _SPEC.fullmatch(spec or "")
        if field is not None and (conversion or not is_plain):
            raise InvalidArgumentError(
                f"a field of {text!r} is not of the form {{name}}, {{name:d}} or {{name:03d}}"
            )
    return [(literal, field, spec or "") for literal, field, spec, _ in pieces]
