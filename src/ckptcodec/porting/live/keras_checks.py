"""Whether a Keras 3 model, once filled, computes what the checkpoint's model does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from ckptcodec.core import folding
from ckptcodec.model.keras_config import Layer as Config
from ckptcodec.model.keras_network import IDLE_SETTING
from ckptcodec.model.keras_weights import roles_of
from ckptcodec.porting.layers.flow import Step, differ, differences, spelt
from ckptcodec.porting.layers.partners import Partners
from ckptcodec.porting.live.keras_flow import LOOKUPS, KerasFlow, KerasLayer, config_of, kind_of
from ckptcodec.porting.live.keras_vocabularies import vocabularies_of
from ckptcodec.tensors.sets import TensorSet

NAME_THEM = "give the layers the names that they have in the checkpoint"

#: They matter only in training, or the versions of Keras spell them differently.
_NOT_COMPARED = re.compile(
    r".*(?:dropout|rate|momentum|vocabulary|_shape|axis|axes).*|implementation|unroll|use_cudnn"
    r"|unit_forget_bias|zero_output_for_mask|module|registered_name|build_config|idf_weights"
    r"|max_tokens|sparse|function"
)


class Checks:
    """``origins`` has, for each variable that is being loaded, the keys that it is made of."""

    def __init__(
        self, ours: KerasFlow, theirs: KerasFlow, origins: Mapping[str, tuple[str, ...]]
    ) -> None:
        self._ours, self._theirs = ours, theirs
        partners = Partners(ours, theirs)
        partners.add(
            (ours.by_key[key], theirs.by_key[name])
            for name, keys in origins.items()
            for key in keys
            if key in ours.by_key and name in theirs.by_key
        )
        loaded = set(partners.pairs)
        partners.by_own_names(of_any_shape=False)
        partners.by_structure()
        self._partners = partners
        pairs = cast("dict[KerasLayer, KerasLayer]", partners.pairs).items()
        self._pairs = {a: b for a, b in pairs if a in loaded or a.config.kind in LOOKUPS}

    def differences(self) -> dict[str, str]:
        """By the name of a layer or an output of the live model."""
        ours, theirs = self._ours, self._theirs
        found = differences(ours, theirs, dict(self._pairs.items()), _compared)
        for old, new in self._pairs.items():
            reasons = [found[new.name]] if new.name in found else []
            if not all(step.is_known for step in (*ours.calls[old], *theirs.calls[new])):
                reasons += _compared_configs(old.config, new.config, ours.model.version)
            found |= {new.name: "; ".join(reasons)} if reasons else {}
        return found

    def vocabularies(
        self, source: TensorSet, live: Mapping[Config, Any]
    ) -> tuple[list[tuple[Any, list[Any]]], dict[str, str]]:
        """Each live lookup layer with its tokens; and by name, why the others get none."""
        stored = vocabularies_of(self._ours.model.network, source)
        found, faults = [], {}
        for old, new in ((a, b) for a, b in self._pairs.items() if a.config.kind in LOOKUPS):
            if why := _why_not(live[new.config], tokens := stored.get(old.config)):
                faults[new.name] = why
            elif tokens is not None:
                found.append((live[new.config], tokens))
        ours, theirs = (
            [each.name for each in cast("list[KerasLayer]", side) if each.config.kind in LOOKUPS]
            for side in self._partners.free()
        )
        why = f"nothing tells if it has the vocabulary of {folding.listed(ours)}; {NAME_THEM}"
        return found, faults | dict.fromkeys(theirs if ours else (), why)


def of_lone_layers(
    stored: KerasFlow | None,
    saved: Mapping[str, Config],
    layers: Iterable[tuple[Any, tuple[str, ...]]],
    keras: Any,
) -> Iterator[tuple[str, str]]:
    """The connections in a subclassed model or layer are not known, but its layers' settings are.

    ``saved`` has a SavedModel's layers, by key. Each live layer comes with the keys that its first
    weight is made of.
    """
    units = stored.units if stored else []
    parts = {w.key: part for unit in units for part in unit.parts() for w in part.weights}
    version = stored.model.version if stored else (2,)
    for layer, keys in layers:
        known = (side[key] for side in (parts, saved) for key in keys[:1] if key in side)
        old = next((each for each in known if each.kind == type(layer).__name__), None)
        if old and (new := config_of(layer, keras)):
            # The model's call may apply the activation itself.
            ours, theirs = (each.config.get("activation") for each in (old, new))
            if ours == "linear" and stored and (unit := stored.by_key.get(keys[0])):
                calls = stored.calls[unit] if unit.config is old else []
                is_apart = not calls or stored.activation_after(calls[0]) is not None
            else:
                is_apart = "linear" in (ours, theirs)
            reasons = _compared_configs(old, new, version)
            if certain := [r for r in reasons if not (is_apart and r.startswith("activation "))]:
                yield layer.name, "; ".join(certain)


def _why_not(layer: Any, tokens: list[Any] | None) -> str | None:
    config = layer.get_config()
    if tokens is None or config.get("output_mode") == "tf_idf":
        what = "vocabulary" if tokens is None else "idf weights"
        return f"its {what} cannot be read from the checkpoint, and must be set by hand"
    try:
        type(layer).from_config(config | {"vocabulary": None}).set_vocabulary(tokens)
    except (RuntimeError, ValueError) as error:
        return f"it does not take the checkpoint's vocabulary: {error}"
    return None


def _compared(old: Step, new: Step) -> Iterator[str]:
    """How the settings of two calls of a layer differ."""
    if old.is_known and new.is_known and old.op.partition("(")[0] == new.op.partition("(")[0]:
        for key in sorted(old.settings.keys() | new.settings.keys()):
            if (ours := old.settings.get(key)) != (theirs := new.settings.get(key)):
                yield f"{key} {differ(ours, theirs)}"
    elif old.is_known and new.is_known:
        yield differ(old.op, new.op)


def _compared_configs(old: Config, new: Config, version: tuple[int, ...]) -> Iterator[str]:
    """For a layer that is not understood: the plain settings that both have."""
    if kind_of(old) != kind_of(new):
        is_own = not (old.is_custom or new.is_custom) and all(map(roles_of, (old, new)))
        yield from [differ(old.kind, new.kind)] if is_own else []
        return
    ours, theirs = (
        {f"{i or ''}{k}": v for i, each in enumerate(side.walk()) for k, v in _plain(each.config)}
        for side in (old, new)
    )
    for key in sorted(ours.keys() & theirs.keys()):
        is_redefined = ours[key] == "hard_sigmoid" and version < (3,)
        if ours[key] != theirs[key] or is_redefined:
            yield f"{key} {differ(ours[key] + '_keras2' * is_redefined, theirs[key])}"


def _plain(config: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in config.items() if isinstance(config, dict) else enumerate(config):
        is_idle = IDLE_SETTING.fullmatch(str(key)) or _NOT_COMPARED.fullmatch(str(key))
        if value is None or (is_idle and key != "dilation_rate"):
            continue
        if isinstance(value, dict) or (isinstance(value, list) and dict in map(type, value)):
            yield from _plain(value, prefix if key == "config" else f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", spelt(value).replace("silu", "swish")
