"""The files beside a checkpoint that ``AutoTokenizer`` needs."""

from __future__ import annotations

from ckptcodec.errors import warn
from ckptcodec.porting.config import encode
from ckptcodec.porting.families.base import Config, Family
from ckptcodec.storage import text
from ckptcodec.storage.store import StorePath

_CONFIG = "tokenizer_config.json"
_OF_TRANSFORMERS = (_CONFIG, "tokenizer.json", "special_tokens_map.json", "added_tokens.json")


def gather(family: Family, checkpoint: StorePath | None) -> dict[str, bytes]:
    """By transformers' names for them; none, unless all that are needed are there."""
    found = {}
    choices = {**family.tokenizer_files, **{name: (name,) for name in _OF_TRANSFORMERS}}
    for name, spellings in choices.items():
        beside = (checkpoint.with_name(each) for each in spellings) if checkpoint else ()
        if path := next(filter(StorePath.is_file, beside), None):
            found[name] = text.read_bytes(path) if name.endswith(".model") else _plain(path)
    return found if "tokenizer.json" in found or _has_originals(family, found) else {}


def files(family: Family, config: Config, gathered: dict[str, bytes]) -> dict[str, bytes]:
    """With the tokenizer's own settings, unless it came with those."""
    if not gathered:
        needed = " and ".join(spellings[0] for spellings in family.tokenizer_files.values())
        warn(f"the folder has no tokenizer; for one, put {needed} beside the checkpoint")
    if _CONFIG in gathered or not _has_originals(family, gathered):
        return gathered
    settings = {"tokenizer_class": family.tokenizer_class} | family.tokenizer_config(
        config, gathered
    )
    return gathered | {_CONFIG: encode(settings)}


def _has_originals(family: Family, found: dict[str, bytes]) -> bool:
    return all(name in found for name in family.tokenizer_files)


def _plain(path: StorePath) -> bytes:
    """A byte order mark or a carriage return would become part of a token."""
    return text.read(path).replace("\r\n", "\n").encode()
