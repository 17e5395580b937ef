"""Looking into a live ``torch.nn.Module`` without changing it."""

from __future__ import annotations

import copy
import inspect
import sys
import warnings
from typing import Any

from ckptcodec.porting.layers import torch_layers


def is_module(thing: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(thing, torch.nn.Module)


def tensors_of(module: Any) -> dict[str, Any]:
    """Its ``state_dict``. A submodule that has several names is there under the first."""
    firsts = {name for name, _ in module.named_modules()}
    seconds = {name for name, _ in module.named_modules(remove_duplicate=False)} - firsts
    return {
        name: tensor
        for name, tensor in module.state_dict().items()
        if sys.modules["torch"].is_tensor(tensor) and name.rpartition(".")[0] not in seconds
    }


def traced(root: Any, torch: Any) -> Any:
    def stand_in(module: Any) -> Any:
        made = copy.copy(module)
        vars(made).update({k: v.copy() for k, v in vars(made).items() if type(v) in (list, dict)})
        children = {
            name: each if each is None else stand_in(each)
            for name, each in vars(made)["_modules"].items()
        }
        buffers = {k: v if v is None else v.clone() for k, v in vars(made)["_buffers"].items()}
        vars(made).update(_modules=children, _buffers=buffers, training=False)
        return made

    def is_whole(module: Any, name: str) -> bool:
        return bool(is_leaf(module, name) or torch_layers.kind_of(module, torch))

    try:
        parameters = inspect.signature(root.forward).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        tracer = torch.fx.Tracer()
        is_leaf, tracer.is_leaf_module = tracer.is_leaf_module, is_whole
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            graph = tracer.trace(stand_in(root), defaults)
    except Exception:  # it is the user's code, and may raise anything on symbols
        return None
    is_in_place = (
        str(node.target).endswith(("_", "setitem>")) or node.kwargs.get("inplace")
        for node in graph.nodes
        if not node.users and node.op in ("call_function", "call_method")
    )
    is_unused = (node.op == "call_module" and not node.users for node in graph.nodes)
    return None if any(is_in_place) or any(is_unused) else graph
