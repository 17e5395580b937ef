"""The models that ``export`` knows. docs/architecture.md says how to add one."""

from __future__ import annotations

from ckptcodec.porting.families.albert import Albert
from ckptcodec.porting.families.base import Family
from ckptcodec.porting.families.bert import Bert
from ckptcodec.porting.families.electra import Electra
from ckptcodec.porting.families.gpt2 import Gpt2
from ckptcodec.porting.families.t5 import T5

FAMILIES: dict[str, Family] = {
    family.name: family for family in (Albert(), Bert(), Electra(), Gpt2(), T5())
}
