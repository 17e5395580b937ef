"""``load`` with rules."""

from __future__ import annotations

from collections.abc import Iterable

from ckptcodec.core import parallel
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.engine import loading
from ckptcodec.engine.object_graph import OBJECT_GRAPH
from ckptcodec.engine.stored_set import StoredSet
from ckptcodec.rules.rule import RuleSet
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.transform.applying_rules import apply_rules, max_threads
from ckptcodec.transform.plan import Plan
from ckptcodec.variables import keys
from ckptcodec.variables.table import Variables


def planned(source: TensorSet, rules: RuleSet, *, keeps_graph: bool) -> Plan:
    """A plan of only rules. Unless it ``keeps_graph``, the object graph is left out."""
    plan = Plan(source, keeps_graph=keeps_graph)
    apply_rules(plan, rules)
    if not keeps_graph:
        plan.drop([OBJECT_GRAPH], "unsupported")
    return plan


def load(
    stored: StoredSet, rules: RuleSet, names: Iterable[str] | None, *, copy: bool
) -> dict[str, Array]:
    """``names`` are new ones. They are as the rules spell them, so a graph stays only with keys."""
    plan = planned(stored, rules, keeps_graph=False)
    tensors = plan.tensors()
    if OBJECT_GRAPH in stored and all(keys.MARK in f"/{n}" or n in stored for n in tensors):
        plan = planned(stored, rules, keeps_graph=True)
        tensors = plan.tensors()
    wanted = sorted(tensors) if names is None else list(names)
    for name in wanted:
        if name not in tensors:
            tensors.path = stored.path
            raise Variables.of(tensors).not_found(name)

    # What is only renamed is loaded in the usual way, which is faster, and can give views.
    old_names = {name: key for key, name in plan.written().items() if name not in plan.made}
    old_names.pop(OBJECT_GRAPH, None)
    plain = [old_names[name] for name in wanted if name in old_names]
    loaded = loading.load(stored.opened, plain, copy=copy, threads=stored.threads)

    def read(name: str, threads: int) -> Array:
        return np.require(tensors[name].read_all(), requirements=["C", "OWNDATA", "WRITEABLE"])

    derived = [name for name in wanted if name not in old_names]
    sizes = [tensors[name].nbytes for name in derived]
    arrays = parallel.parallel_map(read, derived, sizes, max_threads(plan, stored.threads))
    made = dict(zip(derived, arrays, strict=True))
    return {name: made[name] if name in made else loaded[old_names[name]] for name in wanted}
