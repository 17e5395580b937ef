"""Which variable of one checkpoint is which of another: for diff, history, average and merge.

A key seldom needs a second look. But Keras keys a variable by its position in an optimizer's list,
by its layer's position in the model, or by a default name such as dense_3. Those change when a
layer is unfrozen or inserted, and when the model is built a second time in one process.

So weights are paired by the surest evidence that is left: a name that both files give, then a name
that differs only in its default numbers, and then the place in the model. A slot or an average is
paired if its weight is.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from functools import partial
from typing import NamedTuple

from ckptcodec.core import folding
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.variables import keys
from ckptcodec.variables.object_graph import THROUGH_OPTIMIZER
from ckptcodec.variables.table import Variables
from ckptcodec.variables.variable import is_default_name

_IN_A_LIST = re.compile(r"(?:^|/)_(?:trainable_)?variables/[0-9]")
_KERAS_POSITION = re.compile(
    r"layer_with_weights-[0-9]|(?:^|/)(?:_operations|_layers|vars|_?(?:all_|trainable_)?variables)/[0-9]"
)
_POSITION = re.compile(r"[-/][0-9]+(?:/|$)")
_INSIDE_A_MODEL = re.compile(
    r"(?:^|/)(?:layer_with_weights-|(?:_functional|_operations|_?layers|optimizer)/|[0-9]).*", re.S
)
_DEFAULT_NUMBER = re.compile(r"_[0-9]+(?=/|$)")


class Alignment(NamedTuple):
    #: What to call some of the first checkpoint's tensors, to set them beside the second's: the
    #: partner's key, or a label if the tensor has no partner and its key is another variable's.
    renames: dict[str, str]
    #: The first checkpoint's keys for which nothing tells the partner.
    unclear: list[str]

    def require_clear(self, wanted: Iterable[str] | None = None) -> None:
        """``wanted`` are the names, after ``renames``, that the job is about. None means all."""
        chosen = None if wanted is None or not self.unclear else set(wanted)
        if unclear := [key for key in self.unclear if chosen is None or key in chosen]:
            raise InvalidArgumentError(
                "the files do not tell which variable is which: these have only positions or "
                f"default names, and the two models differ: {folding.listed(unclear)}",
                advice="leave them out with --exclude, or give them matching names with rules; "
                "`convert` takes both",
            )


def align(old: Variables, new: Variables, *, across_roots: bool = True) -> Alignment:
    """Pair the variables of two checkpoints.

    A root is the attribute that holds a model, as in ``Checkpoint(generator=model)``. With
    ``across_roots``, a model whose root only one file has may be the other's under another root.
    """
    try:
        if old.is_told and new.is_told:
            return _Aligner(old, new, across_roots).run()
        return Alignment(_by_aliases(old, new), [])
    except CheckpointError:  # a damaged graph leaves only the keys to go by
        return Alignment({}, [key for key in old.tensors if _IN_A_LIST.search(key)])


def may_move(key: str) -> bool:
    """Whether the variable under this key may have another key in the next checkpoint."""
    return bool(
        _IN_A_LIST.search(key) or _DEFAULT_NUMBER.search(key) or _KERAS_POSITION.search(key)
    )


def is_listed_slot(table: Variables, key: str) -> bool:
    """Whether it is a slot or an average whose key is only a position in its optimizer's list."""
    return table[key].kind in ("slot", "average") and bool(_IN_A_LIST.search(key) or "vars/" in key)


def _by_aliases(old: Variables, new: Variables) -> dict[str, str]:
    """A set without a graph may call a variable by any name that finds it in the other."""
    told, plain = (old, new) if old.is_told else (new, old)
    if not told.is_told:
        return {}
    others = (name for name in plain.tensors if name not in told.tensors)
    found = {name: told.find(name) for name in others}
    pairs = {each[0]: name for name, each in found.items() if len(each) == 1}
    pairs = {key: name for key, name in pairs.items() if key not in plain.tensors}
    return pairs if told is old else {name: key for key, name in pairs.items()}


class _Aligner:
    def __init__(self, old: Variables, new: Variables, across_roots: bool) -> None:
        self._old, self._new = old, new
        roots = [{_root(table, key) for key in table.weights()} for table in (old, new)]
        #: The roots that keep their variables to themselves.
        self._roots = roots[0] & roots[1] if across_roots else roots[0] | roots[1]
        self._pairs: dict[str, str] = {}
        self._partners: set[str] = set()

    def run(self) -> Alignment:
        unclear = self._pair_weights()
        self._pair_the_rest()
        old, new = self._old, self._new
        renames = {a: b for a, b in self._pairs.items() if a != b}
        for key in old.tensors.keys() - self._pairs.keys() - set(unclear):
            if key in new.tensors:
                label = old.names.get(key) or keys.path_of(key)
                is_free = label not in new.tensors and len(old.find(label)) == 1
                renames[key] = label if is_free and label != key else f"{keys.path_of(key)} (old)"
        renames |= {key: f"{keys.path_of(key)} (old)" for key in unclear if key in self._partners}
        return Alignment(renames, [renames.get(key, key) for key in unclear])

    def _pair_weights(self) -> list[str]:
        """Returns the old keys that are in doubt."""
        old, new = self._old, self._new
        ours, theirs = old.weights(), new.weights()
        self._pair(ours, theirs, _fixed_place)
        for depth in (0, 2):  # the whole name, and then only the layer's and the weight's own
            before = {_name(old, key, depth) for key in ours}
            after = {_name(new, key, depth) for key in theirs}
            # If each file has a number that the other lacks, the layers have been numbered anew.
            renumbered = set(map(_stem, before - after)) & set(map(_stem, after - before))
            self._pair(ours, theirs, partial(_name, depth=depth, unless=renumbered))
        self._pair(ours, theirs, _stem_of_name, in_order=True)
        alike = self._roots_of_one_structure(ours, theirs)

        def place(table: Variables, key: str) -> Hashable:
            found = _place(table, key)
            if not found or (_KERAS_POSITION.search(found) and self._root(table, key) not in alike):
                return None
            # In an .h5 file a layer's name is all that tells what it is.
            return found if table.graph or "vars/" in found else (found, _stem_of_name(table, key))

        def is_vague(table: Variables, key: str) -> bool:
            return not (found := _place(table, key)) or bool(_KERAS_POSITION.search(found))

        self._pair(ours, theirs, place)
        left = (key for key in theirs if key not in self._partners and is_vague(new, key))
        stems = {(self._root(new, key), _stem_of_name(new, key)) for key in left}
        unpaired = (key for key in ours if key not in self._pairs and is_vague(old, key))
        return [key for key in unpaired if (self._root(old, key), _stem_of_name(old, key)) in stems]

    def _roots_of_one_structure(self, ours: list[str], theirs: list[str]) -> set[str | None]:
        """Those with the same places in both files, or of which one file has the last layers."""
        places: defaultdict[str | None, list[set[str]]] = defaultdict(lambda: [set(), set()])
        for side, (table, found) in enumerate(((self._old, ours), (self._new, theirs))):
            for key in found:
                places[self._root(table, key)][side].add(_place(table, key) or "")

        def is_end_of(part: set[str], whole: set[str]) -> bool:
            is_ordered = bool(self._old.graph and whole)
            return is_ordered and part < whole and max(whole, key=folding.natural_key) in part

        return {r for r, (a, b) in places.items() if a == b or is_end_of(a, b) or is_end_of(b, a)}

    def _root(self, table: Variables, key: str) -> str | None:
        is_weight = table[key].kind == "weight"
        return root if is_weight and (root := _root(table, key)) in self._roots else None

    def _pair_the_rest(self) -> None:
        old, new = self._old, self._new
        ours, theirs = ([k for k in t.tensors if t[k].kind != "weight"] for t in (old, new))
        counts = {sum(t[key].kind == "slot" for key in k) for t, k in ((old, ours), (new, theirs))}
        moves = [a + b for a, b in self._pairs.items() if a != b]
        has_moved = any(_IN_A_LIST.search(move) or "vars/" in move for move in moves)
        are_lists_alike = len(counts) == 1 and not has_moved

        def owner_of(table: Variables, key: str) -> str | None:
            """By its key in the new checkpoint."""
            return self._pairs.get(old[key].owner or "") if table is old else new[key].owner

        def by_owner(table: Variables, key: str) -> Hashable:
            return owner_of(table, key) and (owner_of(table, key), table[key].slot)

        def by_name(table: Variables, key: str) -> Hashable:
            """A slot's name starts with its optimizer's, which is another after each compile."""
            if key not in table.names or "vars/" in key or not table[key].is_optimizers:
                return None
            optimizer = key.partition("_variables/")[0] if table.graph else ""
            return optimizer, owner_of(table, key), table.names[key].split("/", 1)[-1]

        def by_key(table: Variables, key: str) -> Hashable:
            if table[key].kind not in ("slot", "average"):
                return key
            if is_listed_slot(table, key):
                is_named = key in table.names and "vars/" not in key
                return are_lists_alike and not is_named and key
            owner = old[key].owner if key in old.tensors else None
            return self._pairs.get(owner or "", owner) == owner and key

        for identity in (by_owner, by_name, by_key):
            self._pair(ours, theirs, identity)

    def _pair(
        self,
        ours: list[str],
        theirs: list[str],
        identity: Callable[[Variables, str], Hashable],
        *,
        in_order: bool = False,
    ) -> None:
        """Pair the keys that are left, where just one on each side has some identity.

        ``in_order`` also pairs as many on each side, in the order of their places.
        """
        groups: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        sides = ((self._old, ours, self._pairs), (self._new, theirs, self._partners))
        for side, (table, found, taken) in enumerate(sides):
            for key in (key for key in found if key not in taken):
                if same := identity(table, key):
                    groups[same, self._root(table, key)][side].append(key)
        for before, after in groups.values():
            if len(before) == len(after) > 1 and in_order:
                before, after = _in_order(self._old, before), _in_order(self._new, after)
            elif not len(before) == len(after) == 1:
                continue
            if len(before) == len(after):
                self._pairs.update(zip(before, after, strict=True))
                self._partners.update(after)


def _place(table: Variables, key: str) -> str | None:
    """None if the only way to the variable is through an optimizer's list."""
    place = table.places.get(key, [keys.path_of(key)])[0]
    return None if THROUGH_OPTIMIZER in place.split("/") else place


def _root(table: Variables, key: str) -> str | None:
    if table.graph is None or _fixed_place(table, key):
        return None
    return _INSIDE_A_MODEL.sub("", _place(table, key) or key)


def _fixed_place(table: Variables, key: str) -> str | None:
    """A place that is all attribute names, and so is the same wherever the variable is."""
    place = _place(table, key)
    return None if place is None or _POSITION.search(f"/{place}") else place


def _name(table: Variables, key: str, depth: int, unless: Container[str] = ()) -> str:
    """The last ``depth`` parts of the variable's own name, or with 0 all of them.

    It is empty if the name tells nothing, if the place tells more, or if its stem is in ``unless``.
    """
    name = "/".join(table.names.get(key, "").split("/")[-depth:])
    is_telling = not (is_default_name(name) or _fixed_place(table, key) or _stem(name) in unless)
    return name if is_telling else ""


def _stem(name: str) -> str:
    return _DEFAULT_NUMBER.sub("", name)


def _stem_of_name(table: Variables, key: str) -> str:
    return _stem(_name(table, key, 2))


def _in_order(table: Variables, found: list[str]) -> list[str]:
    """By their places, or else by their names. It is empty if neither tells the order."""
    for labels in ([_place(table, key) for key in found], [table.names[key] for key in found]):
        if None not in labels and len(set(labels)) == len(labels):
            ranks = {
                key: folding.natural_key(label or "")
                for key, label in zip(found, labels, strict=True)
            }
            return sorted(found, key=ranks.__getitem__)
    return []
