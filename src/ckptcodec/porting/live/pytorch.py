"""A ``torch.nn.Module``, which is filled by the names in its ``state_dict``."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.porting.layers.torch_modules import tensors_of
from ckptcodec.porting.live import torch_checks
from ckptcodec.porting.live.base import Findings, Pairing, Source, Weight
from ckptcodec.porting.match import match_sets
from ckptcodec.tensors.sets import as_tensor_set

_COUNTER = "num_batches_tracked"  # which TensorFlow has not, and PyTorch does not ask for


class TorchModel:
    follows_graph = False

    def __init__(self, module: Any, torch: Any) -> None:
        self._module, self._torch = module, torch
        state = module.state_dict(keep_vars=True)
        self._tensors = {name: each for name, each in state.items() if torch.is_tensor(each)}
        for name, tensor in self._tensors.items():
            if torch.nn.parameter.is_lazy(tensor):
                raise InvalidArgumentError("it has no shape yet; run the model once", tensor=name)
            if tensor.is_meta:
                message = "it is on the meta device, and so holds no values; call to_empty first"
                raise InvalidArgumentError(message, tensor=name)

    def pair(self, source: Source) -> Pairing:
        names = source.tensors
        given = {id(tensor) for name, tensor in self._tensors.items() if name in names}
        weights = {
            name: Weight(
                tuple(tensor.shape),
                str(tensor.dtype).removeprefix("torch."),
                name if name in names else None,
                is_optional=id(tensor) in given or name.rpartition(".")[2] == _COUNTER,
            )
            for name, tensor in self._tensors.items()
        }
        return Pairing(weights)

    def check(self, source: Source, loaded: Mapping[str, str]) -> Findings:
        return (
            torch_checks.check(self._module, source, loaded) if source.applications else Findings()
        )

    def explain(self, source: Source, missing: list[str]) -> dict[str, str]:
        """Rules do not say what ``match`` has left out of them, so it is asked again."""
        found: dict[str, str] = {}
        for module in (None, self._module) if source.is_matched else ():
            with suppress(CheckpointError):
                target = as_tensor_set(tensors_of(self._module))
                report, _ = match_sets(source.stored, target, None, None, module)
                for name in missing:
                    if why := report.unsettled.get(name):
                        found[name] = (
                            f"the evidence does not settle it, so match wrote no rule: {why}"
                        )
                    elif name in found and name not in report.unmatched_target:
                        found[name] += "; given the module itself, match does settle it"
        return found

    def assign(self, values: Mapping[str, Array]) -> None:
        firsts: dict[int, str] = {}
        for name, array in values.items():
            first = firsts.setdefault(id(self._tensors[name]), name)
            if first != name and values[first].tobytes() != array.tobytes():
                message = f"the model ties it to {first!r}, but the checkpoint's two differ"
                raise InvalidArgumentError(message, tensor=name)
        with self._torch.no_grad():
            for name, array in values.items():
                if array.size:  # as bytes, since PyTorch takes no bfloat16 from NumPy
                    target, flat = (
                        self._tensors[name],
                        self._torch.from_numpy(array.ravel().view("u1")),
                    )
                    target.copy_(flat.view(target.dtype).reshape(array.shape))
