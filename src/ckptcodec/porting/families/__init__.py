"""The models that ``export`` knows. docs/architecture.md says how to add one."""

from __future__ import annotations

from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.porting.families.base import Family
from ckptcodec.porting.families.bert import Bert
from ckptcodec.porting.families.gpt2 import Gpt2
from ckptcodec.porting.families.t5 import T5
from ckptcodec.tensors.sets import TensorSet

FAMILIES: dict[str, Family] = {family.name: family for family in (Bert(), Gpt2(), T5())}


def choose(tensors: TensorSet, name: str | None) -> Family:
    """The one that is named, or else the one that the tensors are of."""
    if name in FAMILIES:
        return FAMILIES[name]
    if name is not None:
        known = ", ".join(FAMILIES)
        raise InvalidArgumentError(f"there is no family {name!r}; choose from {known}")
    found = [family for family in FAMILIES.values() if family.signature in tensors]
    if len(found) == 1:
        return found[0]

    file = str(tensors.path) if tensors.path else None
    if found:
        names = " and ".join(family.name for family in found)
        raise InvalidArgumentError(f"this has both {names}; choose with --family", file=file)
    for family in FAMILIES.values():
        if key := next((key for key in tensors if key.endswith(f"/{family.signature}")), None):
            message = (
                f"this has a {family.name} in the scope {key.removesuffix(family.signature)!r}"
            )
            advice = "take that off the names first, with `ckpt-inspect convert --rename`"
            raise UnsupportedError(message, file=file, advice=advice)
    signs = ", ".join(f"{family.signature!r} ({family.name})" for family in FAMILIES.values())
    advice = (
        "`--to torch` exports any model that has its graph or its Keras configuration with it; "
        "port weights alone with `ckpt-inspect convert --rules FILE`"
    )
    raise UnsupportedError(f"this has none of {signs}", file=file, advice=advice)
