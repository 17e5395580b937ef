"""The files that ``AutoTokenizer`` needs, and the check that they are this model's."""

from __future__ import annotations

from collections.abc import Sequence

from ckptcodec.errors import (
    CheckpointNotFoundError,
    InvalidArgumentError,
    UnsupportedError,
    message_of,
    warn,
)
from ckptcodec.porting.config import encode, folders_near, read_json
from ckptcodec.porting.families.base import Family
from ckptcodec.porting.families.settings import OF_TOKENIZERS, Config
from ckptcodec.porting.families.vocabularies import WHOLE, Vocabulary
from ckptcodec.storage import text
from ckptcodec.storage.store import StorePath

_CONFIG = "tokenizer_config.json"
_OF_TRANSFORMERS = (WHOLE, "special_tokens_map.json", "added_tokens.json")
_MAX_SPARE_SHARE = 0.25  # of the embedding's rows, for which the tokenizer has no token
_WAYS_OUT = (
    "name the model's own with --tokenizer, or export without one by --config tokenizer_class=null"
)


class Tokenizer:
    """``named`` is its folder or one of its files. Else it is looked for beside ``neighbours``."""

    def __init__(
        self,
        family: Family,
        stated: Config,
        named: StorePath | None,
        neighbours: Sequence[StorePath],
    ) -> None:
        self._family, self._stated = family, dict(stated)
        self._vocabulary: Vocabulary | None = None
        self._carried_settings: Config = {}
        #: By transformers' names for them; none, unless all that are needed are there.
        self.files: dict[str, bytes] = {}
        #: What was taken for each setting that only the tokens show.
        self.assumed: dict[str, str] = {}
        self._kinds = self._kinds_of_class(self._stated.pop("tokenizer_class", ""))
        if named is None:
            folders = [folder for each in neighbours for folder in folders_near(each)]
            if not any(map(self._take_from, folders)) and self._is_bytes():
                self._vocabulary = self._kinds[0]({})
        elif self._kinds and not self._take_from(
            named if named.is_folder() else named.parent, named
        ):
            message = f"this is no folder with {self._needed()}"
            raise CheckpointNotFoundError(message, file=str(named))

    def settings(self, config: Config) -> Config:
        """Precedence: what is stated, then tokenizer_config.json, then what the tokens show."""
        if (vocabulary := self._vocabulary) is None:
            if self._kinds:
                warn(
                    f"the folder has no tokenizer; for one, give {self._needed()} with --tokenizer"
                )
            return {}
        given = self._carried_settings | self._stated
        confirmed_size = given.pop("tokenizer_size", None)
        reasons = [
            f"the tokenizer's {key} is {given[key]!r:.100}, but has to be {kind.wanted}"
            for key, kind in vocabulary.settings.items()
            if key in given and not kind.fits(given[key])
        ]
        reasons += [
            f"{vocabulary.tokenizer_class} has no setting {key}"
            for key in self._stated
            if key not in vocabulary.settings and key not in OF_TOKENIZERS
        ]
        if reasons:
            raise self._family.misfit(reasons)
        try:
            shown = vocabulary.shown(config)
            found: Config = {"tokenizer_class": vocabulary.tokenizer_class} | shown | given
            size = vocabulary.size(found)
        except (InvalidArgumentError, UnsupportedError) as error:
            raise self._family.misfit([f"{message_of(error)}; {_WAYS_OUT}"]) from None
        sentinels = found.get("extra_ids", 0)
        self._require_fit(size, sentinels, config["vocab_size"], vocabulary.padding, confirmed_size)
        if WHOLE not in self.files:
            for key in sorted(shown.keys() & vocabulary.settings.keys() - given.keys()):
                self.assumed[key] = f"{shown[key]}, judging by the vocabulary"
        found, more_files = vocabulary.rebuilt(found)
        self.files = self.files | more_files
        return found

    def contents(self, settings: Config) -> dict[str, bytes]:
        return self.files | {_CONFIG: encode(settings)} if self._vocabulary else {}

    def require_no_rival_in(self, folder: StorePath) -> None:
        """transformers would prefer another tokenizer's files, left in the folder, to ours."""
        left = (name for name in _OF_TRANSFORMERS if name not in self.files)
        if self._vocabulary and (rivals := [name for name in left if (folder / name).is_file()]):
            raise InvalidArgumentError(
                f"this folder has {' and '.join(rivals)} of another tokenizer, which transformers "
                "would load in place of the exported one",
                file=str(folder),
                advice="move that away, or give a new folder",
            )

    def _kinds_of_class(self, name: str | None) -> Sequence[type[Vocabulary]]:
        """None asks for no tokenizer, and an empty name for any of the family's."""
        kinds = self._family.vocabularies
        if not name:
            return () if name is None else kinds
        plain = name.removesuffix("Fast").replace("Electra", "Bert").replace("MT5", "T5")
        if found := [kind for kind in kinds if kind.tokenizer_class == plain]:
            return found
        if plain == "BertJapaneseTokenizer":  # BERT's files, with a word splitter in front
            self._stated["tokenizer_class"] = name
            return kinds
        choices = " or ".join(kind.tokenizer_class for kind in kinds)
        raise self._family.misfit([f"tokenizer_class is {name!r}, but has to be {choices}"])

    def _is_bytes(self) -> bool:
        return len(self._kinds) == 1 and not self._kinds[0].needs

    def _require_fit(
        self, size: int, sentinels: int, rows: int, padding: int, confirmed: int | None
    ) -> None:
        sizes = f"the tokenizer has {size} tokens and the model {rows}"
        sizes += f" (with extra_ids={sentinels})" if sentinels else ""
        if size > rows:
            raise self._family.misfit([f"{sizes}, so some ids have no embedding; {_WAYS_OUT}"])
        if rows - size > max(padding, _MAX_SPARE_SHARE * rows) and confirmed != size:
            message = (
                f"{sizes}, so it seems to be another model's; {_WAYS_OUT}. If it is this model's, "
                f"confirm that with --config tokenizer_size={size}"
            )
            raise self._family.misfit([message])

    def _needed(self) -> str:
        needs = self._kinds[0].needs.values()
        return " and ".join(spellings[0] for spellings in needs) or _CONFIG

    def _take_from(self, folder: StorePath, named: StorePath | None = None) -> bool:
        if named and not named.exists():
            return False
        carried = read_json(folder / _CONFIG) if (folder / _CONFIG).is_file() else {}
        wanted = str(carried.get("tokenizer_class")).removesuffix("Fast")
        is_text = bool(named and named.name.endswith(".txt"))

        def rank(kind: type[Vocabulary]) -> tuple[bool, bool]:
            return kind.tokenizer_class != wanted, is_text and "vocab.txt" not in kind.needs

        for kind in sorted(self._kinds, key=rank):
            paths = _paths(kind, folder, named)
            if kind.needs:
                is_whole = WHOLE in paths or paths.keys() >= kind.needs.keys()
            else:
                is_whole = kind.tokenizer_class == wanted
            if is_whole:
                self.files = {name: _content(name, path) for name, path in paths.items()}
                self._vocabulary, self._carried_settings = kind(self.files), carried
                return True
        return False


def _paths(
    kind: type[Vocabulary], folder: StorePath, named: StorePath | None
) -> dict[str, StorePath]:
    """The folder's files for this kind of tokenizer, by transformers' names."""
    choices = {**kind.needs, **{name: (name,) for name in _OF_TRANSFORMERS}}
    paths = {}
    for name, spellings in choices.items():
        if path := next(filter(StorePath.is_file, (folder / each for each in spellings)), None):
            paths[name] = path
    if named and named.is_file() and len(kind.needs) == 1 and named not in paths.values():
        return dict.fromkeys(kind.needs, named)  # a lone file may have any name
    return paths


def _content(name: str, path: StorePath) -> bytes:
    """In text, a byte order mark or a carriage return would become part of a token."""
    if name.endswith(".model"):
        return text.read_bytes(path)
    return text.read(path).replace("\r\n", "\n").encode()
