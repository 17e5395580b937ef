"""A ``torch.nn.Module``, which is filled by the names in its ``state_dict``."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ckptcodec.core.lazy_numpy import Array
from ckptcodec.errors import CheckpointError, InvalidArgumentError
from ckptcodec.porting.layers.torch_layers import is_plain, kind_of
from ckptcodec.porting.layers.torch_modules import (
    arguments_of,
    borrowed,
    is_scripted,
    require_values,
    tensors_of,
)
from ckptcodec.porting.live import torch_checks
from ckptcodec.porting.live.base import (
    Findings,
    Outputs,
    Pairing,
    Runner,
    Source,
    Watcher,
    Weight,
    keyed,
)
from ckptcodec.porting.match import MatchReport, match_sets
from ckptcodec.rules import reading
from ckptcodec.rules.reading import Rules
from ckptcodec.rules.rule import RuleSet
from ckptcodec.tensors.sets import as_tensor_set

_COUNTER = "num_batches_tracked"  # which TensorFlow has not, and PyTorch does not ask for
_WITH_CHANNELS_FIRST = ("BatchNormalization", "Conv", "ConvTranspose", "GroupNormalization")


class TorchModel:
    follows_graph = False

    def __init__(self, module: Any, torch: Any) -> None:
        self._module, self._torch = module, torch
        self.arguments: Sequence[str] = arguments_of(module)
        self._matches: dict[bool, MatchReport | None] = {}
        state = module.state_dict(keep_vars=True)
        self._tensors = {name: each for name, each in state.items() if torch.is_tensor(each)}
        require_values(module)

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
        if not source.rules:
            return Findings()
        findings = torch_checks.check(self._module, source, loaded)
        if source.is_matched and not source.model:
            return findings._replace(differences=self._guessed(source) | dict(findings.differences))
        return findings

    def explain(self, source: Source, missing: list[str]) -> dict[str, str]:
        """Rules do not say what ``match`` has left out of them, so it is asked again."""
        found: dict[str, str] = {}
        for sees_module in (False, True) if source.is_matched else ():
            if not (report := self._match(source, sees_module=sees_module)):
                continue
            for name in missing:
                if why := report.unsettled.get(name):
                    found[name] = f"the evidence does not settle it, so match wrote no rule: {why}"
                elif name in found and name not in report.unmatched_target:
                    found[name] += "; given the module itself, match does settle it"
        return found

    def _guessed(self, source: Source) -> dict[str, str]:
        """The weights that ``match`` has paired from a ``state_dict``, if a trace disagrees.

        Rules that a user has changed are that user's decision.
        """
        seeing = self._match(source, sees_module=True)
        if not seeing or _said_by(seeing.rules) == _said_by(source.rules):
            return {}
        blind = self._match(source, sees_module=False)
        if not blind or _said_by(blind.rules) != _said_by(source.rules):
            return {}
        why = (
            "its rule was found from a state_dict, and the module's forward does not bear that "
            "rule out; give match the module itself"
        )
        ours, theirs = (
            {(p.source, p.target, p.rearrange) for p in r.pairs} for r in (blind, seeing)
        )
        return {target: why for _, target, _ in sorted(ours - theirs, key=str)}

    def _match(self, source: Source, *, sees_module: bool) -> MatchReport | None:
        if sees_module not in self._matches:
            self._matches[sees_module] = None
            target, module = as_tensor_set(tensors_of(self._module)), self._module
            with suppress(CheckpointError):
                found = match_sets(
                    source.stored, target, None, None, module if sees_module else None
                )
                self._matches[sees_module] = found[0]
        return self._matches[sees_module]

    def runner(self, values: Mapping[str, Array]) -> Runner | None:
        """A buffer that is in no ``state_dict`` has no other values than its rounded ones."""
        halves = self._torch.float16, self._torch.bfloat16
        saved = set(map(id, self._tensors.values()))
        if any(each.dtype in halves and id(each) not in saved for each in self._module.buffers()):
            return None
        return partial(self._run, values)

    def _run(self, values: Mapping[str, Array], inputs: Sequence[Array], watch: Watcher) -> Outputs:
        torch = self._torch

        def note(name: str, layer: Any, _: Any, result: Any) -> None:
            weights = [f"{name}.{each}".lstrip(".") for each in layer.state_dict()]
            axis = 1 if kind_of(layer, torch) in _WITH_CHANNELS_FIRST else -1
            for each in _tensors_in(result, torch)[:1]:
                watch(name or "the module", weights, each.detach().numpy(), axis)

        module, given = self._module, [torch.from_numpy(each.copy()) for each in inputs]
        options = {"training": False} if "training" in self.arguments else {}
        tensors = {name: torch.from_numpy(each) for name, each in values.items()}
        with _for_inference(torch):
            if is_scripted(module, torch):
                module = copy.deepcopy(module).cpu().float().eval()
                module.load_state_dict(tensors, strict=False)
                result = module(*given, **options)
            else:
                with borrowed(module, {id(self._tensors[k]): v for k, v in tensors.items()}, torch):
                    for name, layer in module.named_modules():
                        if kind_of(layer, torch) and is_plain(layer):
                            layer.register_forward_hook(partial(note, name))  # borrowed removes it
                    result = module(*given, **options)
        return keyed(result, [each.detach().numpy() for each in _tensors_in(result, torch)])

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


def _said_by(rules: Rules | RuleSet | None) -> list[object]:
    parsed = rules if isinstance(rules, RuleSet) else reading.read(rules or [])
    return [([t.text for t in (*r.sources, *r.targets)], r.steps) for r in parsed.rules]


def _tensors_in(result: Any, torch: Any) -> list[Any]:
    if torch.is_tensor(result):
        return [result]
    parts = result.values() if isinstance(result, Mapping) else result
    is_nested = isinstance(result, Mapping | list | tuple)
    return [each for part in parts for each in _tensors_in(part, torch)] if is_nested else []


@contextmanager
def _for_inference(torch: Any) -> Iterator[None]:
    """In float32: a program may have asked for products in bfloat16, on a CPU too."""
    precisely = torch.autocast("cpu", enabled=False), torch.backends.mkldnn.flags(enabled=False)
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), precisely[0], precisely[1]:
        yield
