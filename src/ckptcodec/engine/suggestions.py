"""What was meant by a name that a checkpoint does not have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ckptcodec.errors import TensorNotFoundError

_MAX_SUGGESTED = 3


def no_such_tensor(
    name: str, keys: Iterable[str], file: str, variables: Mapping[str, str] | None = None
) -> TensorNotFoundError:
    """``variables`` has their own names, by key."""
    own = variables or {}
    near = _near_keys(name, list(keys), own) if isinstance(name, str) else []
    shown = (f"{key!r} (the variable {own[key]!r})" if key in own else repr(key) for key in near)
    advice = f"did you mean {' or '.join(shown)}?" if near else "`ckpt-inspect ls` lists the names"
    return TensorNotFoundError(f"no such tensor; {advice}", file=file, tensor=name)


def _near_keys(name: str, keys: list[str], variables: Mapping[str, str]) -> list[str]:
    import difflib  # only a mistake pays for the import

    stem = name.removesuffix(":0").casefold()
    if same := [key for key, own in variables.items() if own.casefold() == stem]:
        return same[:_MAX_SUGGESTED]
    by_spelling = {own: key for key, own in variables.items()} | {key: key for key in keys}
    containing = sorted((each for each in by_spelling if stem in each.casefold()), key=len)
    near = containing or difflib.get_close_matches(name, by_spelling, _MAX_SUGGESTED)
    return list(dict.fromkeys(by_spelling[each] for each in near))[:_MAX_SUGGESTED]
