"""``load`` with rules."""

from __future__ import annotations

from collections.abc import Iterable

from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine import loading
from ckptcodec.engine.object_graph import OBJECT_GRAPH, graph_of
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.engine.suggestions import no_such_tensor
from ckptcodec.rules.applying import Applied, apply
from ckptcodec.rules.rule import RuleSet
from ckptcodec.variables import keys


def load(
    stored: StoredSet, rules: RuleSet, names: Iterable[str] | None, *, copy: bool
) -> dict[str, Array]:
    """``names`` are new ones."""
    applied = _applied(stored, rules)
    tensors = applied.tensors
    wanted = sorted(tensors) if names is None else list(names)
    for name in wanted:
        if name not in tensors:
            raise no_such_tensor(name, tensors, str(stored.path))

    # What is only renamed is loaded in the usual way, which is faster, and can give views.
    old_names = {use.targets[0]: use.sources[0] for use in applied.uses if not use.steps}
    old_names.pop(OBJECT_GRAPH, None)
    plain = [old_names[name] for name in wanted if name in old_names]
    loaded = loading.load(stored.opened, plain, copy=copy, threads=stored.threads)

    def read(name: str, threads: int) -> Array:
        return np.require(tensors[name].read_all(), requirements=["C", "OWNDATA", "WRITEABLE"])

    derived = [name for name in wanted if name not in old_names]
    sizes = [tensors[name].nbytes for name in derived]
    arrays = parallel.parallel_map(read, derived, sizes, applied.max_threads(stored.threads))
    made = dict(zip(derived, arrays, strict=True))
    return {name: made[name] if name in made else loaded[old_names[name]] for name in wanted}


def _applied(stored: StoredSet, rules: RuleSet) -> Applied:
    """The names are as the rules spell them, so an object graph stays only if they are keys."""
    graph = graph_of(stored)
    applied = apply(rules, stored, graph)
    if graph and all(keys.MARK in f"/{name}" or name in stored for name in applied.tensors):
        return apply(rules, stored, graph, keeps_graph=True)
    return applied
