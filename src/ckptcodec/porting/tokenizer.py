"""The files that ``AutoTokenizer`` needs."""

from __future__ import annotations

from collections.abc import Sequence

from ckptcodec.discovery.names import is_saved_model_prefix
from ckptcodec.errors import CheckpointNotFoundError, InvalidArgumentError, warn
from ckptcodec.porting.config import encode, read_json
from ckptcodec.porting.families.base import Config, Family
from ckptcodec.storage import text
from ckptcodec.storage.store import StorePath

_CONFIG = "tokenizer_config.json"
_OF_TRANSFORMERS = ("tokenizer.json", "special_tokens_map.json", "added_tokens.json")


class Tokenizer:
    """``named`` is its folder or one of its files. Else it is looked for beside ``neighbours``."""

    def __init__(
        self, family: Family, named: StorePath | None, neighbours: Sequence[StorePath]
    ) -> None:
        self._family = family
        #: By transformers' names for them; none, unless all that are needed are there.
        self.files: dict[str, bytes] = {}
        self._carried_settings: Config = {}
        if named is None:
            for folder in (folder for each in neighbours for folder in _folders_near(each)):
                if self._take_from(folder):
                    break
        elif not self._take_from(named if named.is_folder() else named.parent, named):
            raise CheckpointNotFoundError(
                f"this is no folder with {self._needed()}", file=str(named)
            )

    def settings(self, config: Config) -> Config:
        """Those that the files show, under those that came with them, under those in ``config``."""
        family = self._family
        if not self.files:
            warn(f"the folder has no tokenizer; for one, give {self._needed()} with --tokenizer")
            return {}
        found: Config = {"tokenizer_class": family.tokenizer_class}
        if self.files.keys() >= family.tokenizer_files.keys():
            found |= family.tokenizer_config(config, self.files)
            tokens, rows = family.count_tokens(self.files), config["vocab_size"]
            if tokens is not None and not 0 < tokens <= rows:
                warn(f"the tokenizer has {tokens} tokens and the model {rows}; is it another's?")
        stated = {key: config[key] for key in family.tokenizer_settings if key in config}
        return found | self._carried_settings | stated

    def contents(self, settings: Config) -> dict[str, bytes]:
        return self.files | {_CONFIG: encode(settings)} if self.files else {}

    def require_no_rival_in(self, folder: StorePath) -> None:
        """transformers would prefer another tokenizer's files, left in the folder, to ours."""
        left = (name for name in _OF_TRANSFORMERS if name not in self.files)
        if self.files and (rivals := [name for name in left if (folder / name).is_file()]):
            raise InvalidArgumentError(
                f"this folder has {' and '.join(rivals)} of another tokenizer, which transformers "
                "would load in place of the exported one",
                file=str(folder),
                advice="move that away, or give a new folder",
            )

    def _needed(self) -> str:
        return " and ".join(spellings[0] for spellings in self._family.tokenizer_files.values())

    def _take_from(self, folder: StorePath, named: StorePath | None = None) -> bool:
        needed = self._family.tokenizer_files
        choices = {**needed, **{name: (name,) for name in _OF_TRANSFORMERS}}
        paths = {}
        for name, spellings in choices.items():
            if path := next(filter(StorePath.is_file, (folder / each for each in spellings)), None):
                paths[name] = path
        if named and named.is_file() and len(needed) == 1 and named not in paths.values():
            paths = dict.fromkeys(needed, named)  # a lone file may have any name
        is_whole = "tokenizer.json" in paths or paths.keys() >= needed.keys()
        if not is_whole or (named and not named.exists()):
            return False
        self.files = {name: _content(name, path) for name, path in paths.items()}
        if (folder / _CONFIG).is_file():
            self._carried_settings = read_json(folder / _CONFIG)
        return True


def _folders_near(path: StorePath) -> list[StorePath]:
    if is_saved_model_prefix(path):
        return [path.parent, path.parent.parent, path.parent.parent / "assets"]
    return [path.parent]


def _content(name: str, path: StorePath) -> bytes:
    """In text, a byte order mark or a carriage return would become part of a token."""
    if name.endswith(".model"):
        return text.read_bytes(path)
    return text.read(path).replace("\r\n", "\n").encode()
