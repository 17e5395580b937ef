"""Looking into a live ``torch.nn.Module`` without changing it."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ckptcodec.errors import InvalidArgumentError
from ckptcodec.porting.layers import torch_layers


def is_module(thing: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(thing, torch.nn.Module)


def require_values(module: Any) -> None:
    for name, tensor in module.state_dict(keep_vars=True).items():
        if sys.modules["torch"].nn.parameter.is_lazy(tensor):
            raise InvalidArgumentError("it has no shape yet; run the model once", tensor=name)
        if getattr(tensor, "is_meta", False):
            message = "it is on the meta device, and so holds no values; call to_empty first"
            raise InvalidArgumentError(message, tensor=name)


def tensors_of(module: Any) -> dict[str, Any]:
    """Its ``state_dict``. A submodule that has several names is there under the first."""
    firsts = {name for name, _ in module.named_modules()}
    seconds = {name for name, _ in module.named_modules(remove_duplicate=False)} - firsts
    return {
        name: tensor
        for name, tensor in module.state_dict().items()
        if sys.modules["torch"].is_tensor(tensor) and name.rpartition(".")[0] not in seconds
    }


def arguments_of(module: Any) -> list[str]:
    """The names of the parameters of its ``forward``, if those can be had."""
    with suppress(AttributeError, TypeError, ValueError):
        return list(inspect.signature(module.forward).parameters)
    return []


def is_scripted(module: Any, torch: Any) -> bool:
    """Whether TorchScript holds some of its state, out of the reach of Python's attributes."""
    return any(isinstance(each, torch.jit.ScriptModule) for each in module.modules())


@contextmanager
def borrowed(module: Any, tensors: Mapping[int, Any], torch: Any) -> Iterator[None]:
    """In evaluation mode, and with ``tensors`` in place of those that have these ids.

    Afterwards each submodule has its former attributes, whatever ``forward`` has done to them.
    It must not be ``is_scripted``.
    """
    saved = [(vars(each), vars(each).copy()) for each in module.modules()]
    try:
        for own, _ in saved:
            own.update({k: v.copy() for k, v in own.items() if isinstance(v, list | dict)})
            own.update({k: v.detach().clone() for k, v in own.items() if torch.is_tensor(v)})
            own["training"] = False
            for key, each in own["_parameters"].items():
                own["_parameters"][key] = tensors.get(id(each), each)
            for key, each in own["_buffers"].items():
                if each is not None:
                    own["_buffers"][key] = tensors.get(id(each), each).to("cpu", copy=True)
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            yield
    finally:
        for own, former in saved:
            own.clear()
            own.update(former)


def traced(root: Any, torch: Any) -> Any:
    """The graph of a symbolic trace, which computes nothing. None if it would not be faithful."""

    def is_whole(module: Any, name: str) -> bool:
        return bool(is_leaf(module, name) or torch_layers.kind_of(module, torch))

    try:
        if is_scripted(root, torch):
            return None
        parameters = inspect.signature(root.forward).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        tracer = torch.fx.Tracer()
        is_leaf, tracer.is_leaf_module = tracer.is_leaf_module, is_whole
        with borrowed(root, {}, torch):
            graph = tracer.trace(root, defaults)
    except Exception:  # it is the user's code, and may raise anything on symbols
        return None
    is_in_place = (
        str(node.target).endswith(("_", "setitem>")) or node.kwargs.get("inplace")
        for node in graph.nodes
        if not node.users and node.op in ("call_function", "call_method")
    )
    is_unused = (node.op == "call_module" and not node.users for node in graph.nodes)
    return None if any(is_in_place) or any(is_unused) else graph
