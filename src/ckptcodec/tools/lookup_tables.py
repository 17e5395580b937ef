"""Tensors whose rows have no fixed place, because another tensor holds the key of each.

A hash table is saved in the order of its buckets, which differs from one save to the next.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from ckptcodec.core.lazy_numpy import np
from ckptcodec.errors import InvalidArgumentError, warn
from ckptcodec.tensors.lazy import ArrayTensor, LazyTensor
from ckptcodec.tensors.stored import HasDtypeAndShape

_VARIABLE = "/.ATTRIBUTES/VARIABLE_VALUE"
# TensorFlow's tables are NAME-keys and NAME-values, and other libraries add more such columns.
_TABLE_COLUMN = re.compile(r"(?P<owner>.*)-(?P<column>[a-z_]+)", re.DOTALL)
# What an object that is no variable saves: its own tensors, under names that it chooses.
_ATTRIBUTE = re.compile(r"(?P<owner>.*)/\.ATTRIBUTES/(?P<column>.*)", re.DOTALL)
# The same made of variables, such as a sparse tensor's indices and values.
_VARIABLE_COLUMN = re.compile(r"(?P<owner>.*[_/.]|)(?P<column>keys|ids|indices|values)", re.DOTALL)
_KEY_COLUMN = re.compile(r"(?:.*[-_/])?(?:keys?|ids?|indices)")


def keyed_rows(tensors: Mapping[str, HasDtypeAndShape]) -> dict[str, str]:
    """For each such tensor, the name of its keys."""
    owners: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, tensor in tensors.items():
        plain = name.removesuffix(_VARIABLE)
        patterns = (_TABLE_COLUMN, _ATTRIBUTE, _VARIABLE_COLUMN)
        match = next(filter(None, (pattern.fullmatch(plain) for pattern in patterns)), None)
        if match and tensor.shape:
            owners[match["owner"]][name] = match["column"]

    found: dict[str, str] = {}
    for columns in owners.values():
        for keys, column in columns.items():
            if _KEY_COLUMN.fullmatch(column) and tensors[keys].dtype.kind in (
                "int",
                "uint",
                "bytes",
            ):
                rows = tensors[keys].shape[0]
                found |= {n: keys for n in columns if n != keys and tensors[n].shape[0] == rows}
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
