"""Python names for what a file names. No other text from a file gets into the code."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable, Sequence

_MAX_LENGTH = 48
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
#: What an nn.Module has already.
_OF_A_MODULE = re.compile(
    r"(?:register|named|get|set|load|share|requires|call_super|dump|extra|add_module|to_empty).*"
    r"|apply|bfloat16|buffers|children|compile|cpu|cuda|double|eval|float|forward|half|ipu|modules"
    r"|mtia|parameters|state_dict|to|train|training|type|xpu|zero_grad"
)


def identifier(text: str, fallback: str) -> str:
    """In lower-case ASCII, with single underscores between its words."""
    words = re.findall("[a-z0-9]+", _WORD_START.sub("_", text[-4 * _MAX_LENGTH :]).lower())
    words = [
        word
        for word, before in zip(words, ["", *words], strict=False)
        if word != before or word.isdigit()
    ]
    while len(words) > 1 and len("_".join(words)) > _MAX_LENGTH:
        del words[0]
    name = "_".join(words)[:_MAX_LENGTH]
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def harmless(text: str) -> str:
    """For a comment or a docstring."""
    return re.sub(r"[^A-Za-z0-9_./:, -]", "_", text)[-60:]


class Namespace:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*keyword.kwlist, *taken}
        self._counts: Counter[str] = Counter()

    def new(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


def of_locals(taken: Iterable[str]) -> Namespace:
    return Namespace([*dir(builtins), "self", "torch", "nn", "l", "load", "load_file", *taken])


def of_attributes(wanted: Sequence[tuple[str, str]]) -> list[str]:
    """For each path and fallback. The scopes are left out as far as they tell no two apart."""
    paths = [path.split("/") for path, _ in wanted]
    scoped = [path for path in paths if path != [""]]
    while len(scoped) > 1 and all(len(path) > 1 and path[0] == scoped[0][0] for path in scoped):
        for path in scoped:
            del path[0]
    lasts = [path[-1] for path in scoped]
    if len(set(lasts)) == len(lasts) and all(
        len(each) > 2 and not each.endswith("ward") for each in lasts
    ):
        paths = [path[-1:] for path in paths]
    space, counts, found = Namespace(), Counter[str](), []
    for path, (_, fallback) in zip(paths, wanted, strict=True):
        counts[fallback] += path == [""]
        name = identifier("/".join(path) or f"{fallback}{counts[fallback]}", fallback)
        found.append(space.new(f"{fallback}_{name}" if _OF_A_MODULE.fullmatch(name) else name))
    return found
