"""What was meant by a name that a checkpoint does not have."""

from __future__ import annotations

from collections.abc import Iterable

from ckptcodec.errors import TensorNotFoundError


def no_such_tensor(name: str, names: Iterable[str], file: str) -> TensorNotFoundError:
    near = _near_names(name, names) if isinstance(name, str) else []
    advice = f"did you mean {' or '.join(map(repr, near))}?"
    message = f"no such tensor; {advice if near else '`ckpt-inspect ls` lists the names'}"
    return TensorNotFoundError(message, file=file, tensor=name)


def _near_names(name: str, names: Iterable[str]) -> list[str]:
    import difflib  # only a mistake pays for the import

    stem = name.removesuffix(":0").casefold()
    containing = sorted((other for other in names if stem in other.casefold()), key=len)
    return containing[:3] or difflib.get_close_matches(name, list(names))
