"""Regular expressions that are compiled on first use, as most commands use few of them."""

from __future__ import annotations

import re
from typing import Any, AnyStr, cast


class _Lazy:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self.flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(re.compile(self.pattern, self.flags), name)
        return found


def lazy(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Call its methods. The functions of ``re`` do not take it."""
    return cast("re.Pattern[AnyStr]", _Lazy(pattern, flags))
