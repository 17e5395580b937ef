"""Tensors whose rows have no fixed place, because another tensor holds the key of each.

A hash table is saved in the order of its buckets, which differs from one save to the next.
"""

from __future__ import annotations

import re
from collections import defaultdict

from ckptcodec.core.lazy_numpy import np
from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor
from ckptcodec.tensors.sets import TensorSet

_VARIABLE = "/.ATTRIBUTES/VARIABLE_VALUE"
# TensorFlow's tables are NAME-keys and NAME-values, and other libraries add more such columns.
_TABLE_COLUMN = re.compile(r"(?P<owner>.*)-(?P<column>[a-z_]+)", re.DOTALL)
# What an object that is no variable saves: its own tensors, under names that it chooses.
_ATTRIBUTE = re.compile(r"(?P<owner>.*)/\.ATTRIBUTES/(?P<column>.*)", re.DOTALL)
# The same made of variables, such as a sparse tensor's indices and values.
_VARIABLE_COLUMN = re.compile(r"(?P<owner>.*[_/.]|)(?P<column>keys|ids|indices|values)", re.DOTALL)
_KEY_COLUMN = re.compile(r"(?:.*[-_/])?(?:keys?|ids?|indices)")


def keyed_rows(tensors: TensorSet) -> dict[str, str]:
    """For each such tensor, the name of its keys."""
    names = list(tensors)
    layouts = tensors.layouts(names)
    keys_by_owner = defaultdict(list)
    for name, layout in zip(names, layouts, strict=True):
        if layout.shape and layout.dtype.kind in ("int", "uint", "bytes"):
            match = _as_column(name)
            if match and _KEY_COLUMN.fullmatch(match["column"]):
                keys_by_owner[match["owner"]].append((name, layout.shape[0]))
    if not keys_by_owner:
        return {}

    found: dict[str, str] = {}
    for name, layout in zip(names, layouts, strict=True):
        if layout.shape and (match := _as_column(name)):
            for keys, rows in keys_by_owner.get(match["owner"], ()):
                if keys != name and rows == layout.shape[0]:
                    found[name] = keys
    return found


def reordered(values: LazyTensor, keys: LazyTensor, wanted: LazyTensor, name: str) -> LazyTensor:
    """``values``, whose rows go with ``keys``, in the order of the keys ``wanted``."""
    order = _order(_rows(keys), _rows(wanted), name)
    return values if order is None else ArrayTensor(values.read_all()[order], values.dtype)


def check_ids(values: LazyTensor, wanted: LazyTensor, name: str) -> None:
    """A table of distinct integers may be a vocabulary, which gives the rows of other tensors."""
    ours, theirs = values.read_all().reshape(-1), wanted.read_all().reshape(-1)
    if np.array_equal(ours, theirs):
        return
    has_moved = ours != theirs
    ours, theirs = ours[has_moved], theirs[has_moved]
    if np.unique(ours).size == ours.size and np.isin(ours, theirs).any():
        raise InvalidArgumentError(
            "the sources' lookup tables give the same words different ids, so the rows of their "
            "weights do not correspond",
            tensor=name,
        )
    warn(
        f"the sources differ in the lookup table {name!r}, and the last one's is kept; if it gives "
        "the rows of a weight, the mean of that is wrong"
    )


def _as_column(name: str) -> re.Match[str] | None:
    plain, patterns = name.removesuffix(_VARIABLE), (_TABLE_COLUMN, _ATTRIBUTE, _VARIABLE_COLUMN)
    return next(filter(None, (pattern.fullmatch(plain) for pattern in patterns)), None)


def _order(keys: list[object], wanted: list[object], name: str) -> list[int] | None:
    """Where each wanted key is among ``keys``; None if all are in their places."""
    if keys == wanted:
        return None
    places = defaultdict(list)  # the empty buckets of a dense table all have one key
    for place, key in reversed(list(enumerate(keys))):
        places[key].append(place)
    try:
        return [places[key].pop() for key in wanted]
    except IndexError:
        raise InvalidArgumentError(
            "the sources' tables hold different keys, so their rows can't be averaged; leave the "
            "table out with `ckpt-inspect convert --exclude` first",
            tensor=name,
        ) from None


def _rows(keys: LazyTensor) -> list[object]:
    array = keys.read_all()
    return list(map(tuple, array.reshape(len(array), -1).tolist())) if array.size else []
