"""The body of ``forward``: from one statement for each op to lines that a person would write.

Each value is first a token that is assigned once. Then what is unused is dropped, a value that only
the next statement uses is written into that one, and the tokens get names, most of them ``x``.
"""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ckptcodec.porting.pytorch.names import Namespace

WIDTH = 88
SHORT_NAMES = ("x", "y", "z")
Spell = Callable[[str], str]
_TOKEN = re.compile(r"v__[0-9]+")
_COMPUTES = re.compile(r"self\.|torch\.|F\.(?!pad)| [-+*/@] ")
_MAX_JOINED = 60  # characters of an expression that is made of several statements
_MAX_SHORT_LIFE = 8  # lines, for which a value may go by a short name


@dataclass
class _Statement:
    #: "=", "while", "unless" (which leaves the loop) or "return".
    kind: str
    targets: Sequence[str]
    values: Sequence[str]
    depth: int
    #: Whether it is a layer with weights, which starts a line of its own.
    is_layer: bool = False
    uses: list[str] = field(default_factory=list)


class Body:
    def __init__(self) -> None:
        self._statements: list[_Statement] = []
        self._hints: dict[str, str] = {}
        self._fixed: dict[str, bool] = {}  # the tokens that keep their hints as their names
        self._numbers, self._depth = itertools.count(), 0

    def token(self, hint: str, *, is_fixed: bool = False) -> str:
        token = f"v__{next(self._numbers)}"
        self._hints[token] = hint
        if is_fixed:
            self._fixed[token] = True
        return token

    def assign(self, code: str, hint: str, *, is_layer: bool = False) -> str:
        if _TOKEN.fullmatch(code):
            return code
        self.add("=", [token := self.token(hint)], [code], is_layer=is_layer)
        return token

    def add(
        self, kind: str, targets: Sequence[str], values: Sequence[str], *, is_layer: bool = False
    ) -> None:
        """A target may be a pattern, such as "(a, b)"."""
        uses = _TOKEN.findall(" ".join(values))
        self._statements.append(_Statement(kind, targets, values, self._depth, is_layer, uses))
        self._depth += kind == "while"

    def end_loop(self) -> None:
        self._depth -= 1

    def lines(self, space: Namespace, spell: Spell) -> tuple[dict[str, str], list[str]]:
        """The names of the tokens, and the code. ``spell`` puts in the names of attributes."""
        statements = _joined(_needed(self._statements, self._fixed), self._fixed, spell)
        self._hints = {token: spell(hint) for token, hint in self._hints.items()}
        names = self._names(statements, space)

        def named(code: str) -> str:
            return spell(_TOKEN.sub(lambda token: names[token[0]], code))

        lines = []
        for each, following in zip(statements, [*statements[1:], None], strict=True):
            indent, values = "    " * (2 + each.depth), list(map(named, each.values))
            if each.kind == "=":
                lines += wrapped(indent, f"{named(', '.join(each.targets))} = ", values)
            elif each.kind == "return":
                lines += wrapped(indent, "return ", values)
            elif each.kind == "while" and following and following.kind == "unless":
                lines += wrapped(indent, "while ", list(map(named, following.values)), ":")
                following.kind = "done"
            elif each.kind == "while":
                lines.append(f"{indent}while True:")
            elif each.kind == "unless":
                lines += [
                    *wrapped(indent, "if ", [f"not ({values[0]})"], ":"),
                    f"{indent}    break",
                ]
        return names, lines

    def _names(self, statements: list[_Statement], space: Namespace) -> dict[str, str]:
        names = {token: space.new(self._hints[token]) for token in self._fixed}
        last, holders = _last_uses(statements), dict.fromkeys(SHORT_NAMES, -1)
        for at, each in enumerate(statements):
            for token in (t for t in _TOKEN.findall(" ".join(each.targets)) if t not in names):
                own = [names[used] for used in each.uses if names[used] in holders]
                free = [name for name in (*sorted(own), *holders) if holders[name] <= at]
                if token not in last:
                    names[token] = "_"
                elif free and last[token] - at <= _MAX_SHORT_LIFE:
                    names[token], holders[free[0]] = free[0], last[token]
                else:
                    names[token] = space.new(self._hints[token])
        return names


def _needed(statements: list[_Statement], fixed: dict[str, bool]) -> list[_Statement]:
    used, kept = set(fixed), []
    for each in reversed(statements):
        if each.kind != "=" or not used.isdisjoint(_TOKEN.findall(" ".join(each.targets))):
            kept.append(each)
            used.update(each.uses)
    return kept[::-1]


def _joined(statements: list[_Statement], fixed: dict[str, bool], spell: Spell) -> list[_Statement]:
    counts = Counter(token for each in statements for token in each.uses)
    kept: list[_Statement] = []
    for each in statements:
        while kept and (last := kept[-1]).kind == "=" and last.depth == each.depth:
            token = ", ".join(last.targets)
            if token not in each.uses or counts[token] > 1 or token in fixed:
                break
            if each.is_layer and _COMPUTES.search(last.values[0]):
                break
            values = [re.sub(f"{token}(?![0-9])", f"({last.values[0]})", v) for v in each.values]
            is_an_alias = list(each.values) == [token]
            if (
                not is_an_alias
                and len(spell(_TOKEN.sub("x", ", ".join(values))))
                > _MAX_JOINED + 2 * len(each.uses) + 4
            ):
                break
            each.values, each.uses = values, _TOKEN.findall(" ".join(values))
            each.is_layer |= kept.pop().is_layer
        kept.append(each)
    return kept


def _last_uses(statements: list[_Statement]) -> dict[str, int]:
    """What a loop takes from outside is in use until the loop ends."""
    last: dict[str, int] = {}
    depths: dict[str, int] = {}
    held: list[list[str]] = []  # for each loop that is open
    for at, each in enumerate(statements):
        while len(held) > each.depth:
            last.update(dict.fromkeys(held.pop(), at))
        for token in each.uses:
            last[token] = at
            if depths.get(token, 0) < each.depth:
                held[depths.get(token, 0)].append(token)
        depths.update(dict.fromkeys(_TOKEN.findall(" ".join(each.targets)), each.depth))
        held += [[]] if each.kind == "while" else []
    return last


def wrapped(indent: str, start: str, values: Sequence[str], end: str = "") -> list[str]:
    """The lines of ``start``, some expressions with commas between them, and ``end``."""
    trees = [ast.parse(each, mode="eval").body for each in values]
    if len(trees) == 1:
        return list(_lines(indent, start, trees[0], end))
    line = f"{indent}{start}{', '.join(map(_text, trees))}{end}"
    return [line] if len(line) <= WIDTH else list(_lines(indent, start, ast.Tuple(trees), end))


def _text(tree: ast.AST) -> str:
    return ast.unparse(tree).replace("'", '"')


def _lines(indent: str, start: str, tree: ast.AST, end: str) -> Iterator[str]:
    if len(line := f"{indent}{start}{_text(tree)}{end}") <= WIDTH:
        yield line
        return
    items: Sequence[ast.AST]
    match tree:
        case ast.keyword():
            yield from _lines(indent, f"{start}{tree.arg}=", tree.value, end)
            return
        case ast.Call() if tree.args or tree.keywords:
            opening, items, closing = (
                f"{_text(ast.Call(tree.func, [], []))[:-1]}",
                [*tree.args, *tree.keywords],
                ")",
            )
        case ast.List():
            opening, items, closing = "[", tree.elts, "]"
        case ast.Tuple() if len(tree.elts) > 1:
            opening, items, closing = "(", tree.elts, ")"
        case _ if start:
            yield from (f"{indent}{start}(", f"{indent}    {_text(tree)}", f"{indent}){end}")
            return
        case _:
            yield line
            return
    yield f"{indent}{start}{opening}"
    if len(together := f"{indent}    {', '.join(map(_text, items))}") <= WIDTH and closing == ")":
        yield together
    else:
        for item in items:
            yield from _lines(f"{indent}    ", "", item, ",")
    yield f"{indent}{closing}{end}"
