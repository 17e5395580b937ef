"""A model's config.json: from its settings and its shapes, each checked against the other."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping

from ckptcodec.errors import InvalidArgumentError, RefusalError, refusal, warn
from ckptcodec.porting.families.base import Config, Family, Shapes


def configure(
    family: Family, settings: Config, shapes: Shapes, tokenizer: Mapping[str, bytes]
) -> Config:
    measured = _measure(family, shapes)
    config = settings | measured
    reasons = [
        f"{key} is {settings[key]!r} in the settings, but {value} in the checkpoint"
        for key, value in measured.items()
        if settings.get(key) not in (value, None)
    ]
    lacking = (name for key, (name, _) in family.sizes.items() if key not in measured)
    reasons += [f"the checkpoint has no matrix for {name!r}" for name in dict.fromkeys(lacking)]
    reasons += _faults_of_heads(family, config)
    if reasons:
        raise misfit(family, reasons)

    assumptions = family.assumptions(shapes)
    defaults = (
        {"model_type": family.name} | assumptions | family.defaults(config, shapes, tokenizer)
    )
    if isinstance(config.get("architectures"), str):
        config["architectures"] = [config["architectures"]]
    if reasons := list(_faults_of_types(family, config, defaults)):
        raise misfit(family, reasons)
    for key in assumptions.keys() - config.keys():
        warn(
            f"nothing tells {key}, so it is {assumptions[key]!r}, as in the published models; "
            f"--config {key}=... changes that"
        )
    return defaults | config


def misfit(family: Family, reasons: list[str]) -> RefusalError:
    return refusal(f"this cannot be exported as {family.name}", reasons)


def encode(config: Config) -> bytes:
    try:
        return f"{json.dumps(config, indent=2, sort_keys=True)}\n".encode()
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the settings cannot be written as JSON: {error}") from None


def _measure(family: Family, shapes: Shapes) -> Config:
    found: Config = {
        key: shapes[name][axis]
        for key, (name, axis) in family.sizes.items()
        if len(shapes.get(name, ())) == 2
    }
    for key, start in family.depths.items():
        numbers = (re.match(rf"{re.escape(start)}([0-9]+)\.", name) for name in shapes)
        found[key] = len({number[1] for number in numbers if number})
    return found | family.measure(shapes)


def _faults_of_heads(family: Family, config: Config) -> Iterator[str]:
    if family.heads is None:
        return
    key, width = family.heads
    if (heads := config.get(key)) is None:
        yield (
            f"no shape tells the number of heads, and no {family.settings_file} beside the "
            f"checkpoint does; give it with --config {key}=N, or --config FILE"
        )
    elif type(heads) is not int or heads < 1 or config.get(width, 0) % heads:
        yield f"{key} is {heads!r}, but has to be a whole number that divides {width}"


def _faults_of_types(family: Family, config: Config, defaults: Config) -> Iterator[str]:
    for key, default in defaults.items():
        value = config.get(key, default)
        if isinstance(default, str | list | dict) and not (type(value) is type(default) and value):
            yield f"{key} is {value!r:.100}, but has to be such as {json.dumps(default):.100}"
    for key, kind in family.tokenizer_settings.items():
        if config.get(key) is not None and type(config[key]) is not kind:
            wanted = "true or false" if kind is bool else "a number"
            yield f"{key} is {config[key]!r}, but has to be {wanted}"
    chosen = config.get("architectures")
    if isinstance(chosen, list) and chosen and chosen[0] not in family.architectures:
        yield f"it cannot be a {chosen[0]!r}; choose from {', '.join(family.architectures)}"
