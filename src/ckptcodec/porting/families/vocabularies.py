"""The kinds of tokenizer: their files, how many ids they give, and the settings that they show.

No vocabulary file says how the text was prepared. But a vocabulary is learnt from prepared text,
so its tokens show whether capitals and marks were kept.
"""

from __future__ import annotations

import base64
import json
import re
import struct
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from ckptcodec.errors import CorruptCheckpointError, InvalidArgumentError, UnsupportedError
from ckptcodec.porting.families import settings as kinds
from ckptcodec.porting.families.settings import Config, Kind
from ckptcodec.wire import varint

#: transformers' own file, which holds a whole tokenizer of any kind.
WHOLE = "tokenizer.json"

_AROUND_A_TEXT = {"cls_token": "[CLS]", "sep_token": "[SEP]"}
_UNUSABLE_SCORE = -100.0  # a log-probability, far below that of any few pieces together
_SPECIAL = re.compile(r"\[.*\]|<.*>")  # such as [CLS] and <S>
_IDEOGRAPH = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]")
# People add words of their own to a vocabulary. A feature is the vocabulary's if more than this
# share of all words have it, or of the words in one script, as long as those are not just a few.
_STRAY_SHARE, _STRAY_SHARE_OF_SCRIPT, _FEW = 0.01, 0.1, 20


class Vocabulary(ABC):
    tokenizer_class: str
    #: By transformers' name, each file that it needs, and the names that the authors give that.
    needs: ClassVar[Mapping[str, tuple[str, ...]]]
    #: The settings that a user may give it.
    settings: ClassVar[Mapping[str, Kind]] = {}
    #: The largest multiple to which its authors round up the rows of an embedding.
    padding = 64

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files

    @abstractmethod
    def read_tokens(self) -> dict[str, int]:
        """The id of each token, from the files that it ``needs``."""

    @cached_property
    def tokens(self) -> dict[str, int]:
        if WHOLE not in self.files:
            return self.read_tokens()
        listed = self._whole_part("model").get("vocab")
        if isinstance(listed, list) and all(isinstance(p, list) and p for p in listed):
            listed = {str(pair[0]): number for number, pair in enumerate(listed)}
        return _ids(listed, WHOLE)

    def shown(self, config: Config) -> Config:
        """The settings that the tokens show, or that the model's ``config`` implies."""
        return {}

    def size(self, settings: Config) -> int:
        """One more than the largest id that the tokenizer with these settings can give."""
        ids = list(self.tokens.values())
        if "added_tokens.json" in self.files:
            ids += _ids(self._json("added_tokens.json"), "added_tokens.json").values()
        added = self._json(WHOLE).get("added_tokens") if WHOLE in self.files else None
        if isinstance(added, list):
            ids += [each.get("id", 0) for each in added if isinstance(each, dict)]
        if isinstance(by_id := settings.get("added_tokens_decoder"), dict):
            ids += [int(key) for key in by_id if re.fullmatch("[0-9]{1,9}", key)]
        return max(filter(kinds.COUNT.fits, ids), default=-1) + 1

    def rebuilt(self, settings: Config) -> tuple[Config, dict[str, bytes]]:
        """The final settings, and the files to add or replace to get the authors' ids."""
        return settings, {}

    def _size_with(self, settings: Config, usual: Mapping[str, str]) -> int:
        """The size once these special tokens are added. ``settings`` may spell them otherwise."""
        needed = (settings.get(key, token) for key, token in usual.items())
        lacking = sum(isinstance(token, str) and token not in self.tokens for token in needed)
        return max(self.tokens.values(), default=-1) + 1 + lacking

    def _json(self, name: str) -> dict[str, Any]:
        try:
            found = json.loads(self.files[name])
        except (ValueError, RecursionError) as error:
            raise InvalidArgumentError(f"{name} is not valid JSON: {error}") from None
        if not isinstance(found, dict):
            raise InvalidArgumentError(f"{name} is not a JSON object")
        return found

    def _whole_part(self, key: str) -> dict[str, Any]:
        found = self._json(WHOLE).get(key) if WHOLE in self.files else None
        return found if isinstance(found, dict) else {}

    def _words(self, prefix: str) -> list[str]:
        words = (token.removeprefix(prefix) for token in self.tokens)
        return [word for word in words if word and not _SPECIAL.fullmatch(word)]


class WordPieces(Vocabulary):
    tokenizer_class = "BertTokenizer"
    needs: ClassVar = {"vocab.txt": ("vocab.txt", "vocab_chinese.txt")}
    settings: ClassVar = {
        "do_lower_case": kinds.FLAG,
        "strip_accents": kinds.optional(kinds.FLAG),
        "tokenize_chinese_chars": kinds.FLAG,
    }

    def read_tokens(self) -> dict[str, int]:
        lines = self.files["vocab.txt"].decode().split("\n")
        return {token: number for number, token in enumerate(lines) if token}

    def shown(self, config: Config) -> Config:
        found: Config = {"model_max_length": config["max_position_embeddings"]}
        if (normalizer := self._whole_part("normalizer")).get("type") == "BertNormalizer":
            return found | {
                "do_lower_case": normalizer.get("lowercase", True),
                "strip_accents": normalizer.get("strip_accents"),
                "tokenize_chinese_chars": normalizer.get("handle_chinese_chars", True),
            }
        words = self._words("##")
        found["do_lower_case"] = not _is_common(_has_capitals, words)
        # Unless it is set, strip_accents follows do_lower_case, as in Google's code. So a cased
        # vocabulary needs no setting, and loses its accents if a run lower-cased the text.
        if found["do_lower_case"] and _is_common(_has_marks, words):
            found["strip_accents"] = False
        if _is_common(lambda word: len(word) > 1 and bool(_IDEOGRAPH.search(word)), words):
            found["tokenize_chinese_chars"] = False
        # transformers would append these, with ids that the model has no embedding for.
        optional = {"pad_token": "[PAD]", "mask_token": "[MASK]"}
        return found | {key: None for key, token in optional.items() if token not in self.tokens}

    def size(self, settings: Config) -> int:
        """transformers appends any of the tokens that every text needs and the file lacks."""
        usual = {"unk_token": "[UNK]", **_AROUND_A_TEXT}
        return max(super().size(settings), self._size_with(settings, usual))


class BytePairs(Vocabulary):
    tokenizer_class = "GPT2Tokenizer"
    needs: ClassVar = {
        "vocab.json": ("encoder.json", "vocab.json"),
        "merges.txt": ("vocab.bpe", "merges.txt"),
    }
    settings: ClassVar = {"add_prefix_space": kinds.FLAG}

    def read_tokens(self) -> dict[str, int]:
        return _ids(self._json("vocab.json"), "the vocabulary")

    def shown(self, config: Config) -> Config:
        return {"model_max_length": config["n_positions"]}


class PieceModel(NamedTuple):
    """The parts of a SentencePiece model file that decide the ids."""

    #: The text and the score of each piece, in the order of their ids.
    pieces: list[tuple[str, float]]
    unknown_ids: list[int]
    is_unigram: bool
    #: Whether a character that has no piece is spelt in bytes, instead of becoming <unk>.
    falls_back_on_bytes: bool
    adds_a_leading_space: bool
    #: The compiled table that normalizes the text.
    character_map: bytes

    @classmethod
    def parse(cls, content: bytes) -> PieceModel:
        # ModelProto: 1 is a piece (1 its text, 2 its score, 3 its type), 2 the trainer's settings
        # (3 the kind of model, 35 byte_fallback), and 3 the normalizer's (2 its table,
        # 3 add_dummy_prefix).
        try:
            fields = list(_fields(content))
            pieces = [dict(_fields(value)) for number, value in fields if number == 1]
            trainer, normalizer = (dict(_fields(dict(fields).get(n, b""))) for n in (2, 3))
            scored = [
                (piece[1].decode(errors="replace"), struct.unpack("<f", piece.get(2, bytes(4)))[0])
                for piece in pieces
            ]
            character_map = b"" + normalizer.get(2, b"")
        except (CorruptCheckpointError, KeyError, AttributeError, TypeError, struct.error):
            scored = []
        if not scored:
            raise InvalidArgumentError("the vocabulary is not a SentencePiece model")
        return cls(
            pieces=scored,
            unknown_ids=[number for number, piece in enumerate(pieces) if piece.get(3) == 2],
            is_unigram=trainer.get(3, 1) == 1,
            falls_back_on_bytes=bool(trainer.get(35)),
            adds_a_leading_space=bool(normalizer.get(3, 1)),
            character_map=character_map,
        )


class SentencePieces(Vocabulary):
    """transformers takes only the pieces and their scores, and always makes a unigram model."""

    #: The id that transformers' tokenizer gives to unknown text, whatever the file says.
    unknown_id: int
    can_fall_back_on_bytes = False

    @cached_property
    def model(self) -> PieceModel:
        return PieceModel.parse(self.files["spiece.model"])

    def read_tokens(self) -> dict[str, int]:
        model, unknown = self.model, self.unknown_id
        for is_so, what in (
            (not model.is_unigram, "is not a unigram model"),
            (model.falls_back_on_bytes and not self.can_fall_back_on_bytes, "falls back on bytes"),
            (not model.adds_a_leading_space, "puts no space before the first word"),
            (model.unknown_ids not in ([], [unknown]), f"has no <unk> at id {unknown}"),
        ):
            if is_so:
                message = f"the vocabulary {what}, so {self.tokenizer_class} would give other ids"
                raise UnsupportedError(message)
        return {text: number for number, (text, _) in enumerate(model.pieces)}


class AlbertPieces(SentencePieces):
    tokenizer_class = "AlbertTokenizer"
    needs: ClassVar = {"spiece.model": ("30k-clean.model", "spiece.model")}
    settings: ClassVar = {"do_lower_case": kinds.FLAG, "keep_accents": kinds.FLAG}
    unknown_id = 1

    def shown(self, config: Config) -> Config:
        words = self._words("\u2581")
        return {
            "do_lower_case": not _is_common(_has_capitals, words),
            "keep_accents": _is_common(_has_marks, words),
            # By default, AlbertTokenizer does not tell the model where a second text starts.
            "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
            "model_max_length": config["max_position_embeddings"],
        }

    def size(self, settings: Config) -> int:
        """transformers appends any of the tokens that every text needs and the file lacks."""
        return max(super().size(settings), self._size_with(settings, _AROUND_A_TEXT))

    def rebuilt(self, settings: Config) -> tuple[Config, dict[str, bytes]]:
        """Google's code splits a piece such as "2010," at its comma, so ALBERT never saw one.

        transformers 5 has no such step, but it does not choose a piece whose score is very low.
        """
        if WHOLE in self.files:
            return settings, {}
        content = self.files["spiece.model"]
        for text, score in self.model.pieces:
            if text.endswith(",") and text[-2:-1].isdigit():
                start = text.encode()
                start = b"\x0a" + varint.encode(len(start)) + start + b"\x15"  # fields 1 and 2
                old, new = (start + struct.pack("<f", each) for each in (score, _UNUSABLE_SCORE))
                content = content.replace(old, new)
        return settings, {"spiece.model": content}


class T5Pieces(SentencePieces):
    tokenizer_class = "T5Tokenizer"
    needs: ClassVar = {"spiece.model": ("spiece.model", "sentencepiece.model")}
    settings: ClassVar = {"extra_ids": kinds.COUNT}
    padding = 128
    unknown_id = 2
    can_fall_back_on_bytes = True
    _USUAL_SENTINELS = 100

    def shown(self, config: Config) -> Config:
        """mT5's vocabulary has its sentinels already, and some models have no rows for any."""
        if WHOLE in self.files:
            return {"extra_ids": self._sentinels()}
        has_room = super().size({}) + self._USUAL_SENTINELS <= config["vocab_size"]
        is_lacking = has_room and "\u2581<extra_id_0>" not in self.tokens and not self._sentinels()
        return {"extra_ids": self._USUAL_SENTINELS if is_lacking else 0}

    def size(self, settings: Config) -> int:
        pieces = max(self.tokens.values(), default=-1) + 1
        added = max(0, int(settings["extra_ids"]) - self._sentinels())
        return max(super().size(settings), pieces + added)

    def rebuilt(self, settings: Config) -> tuple[Config, dict[str, bytes]]:
        """mT5 spells rare characters in bytes, where T5Tokenizer would give <unk>.

        transformers' generic class runs a tokenizer.json as it is, so mT5 gets that class.
        """
        if WHOLE in self.files:
            if not self._whole_part("model").get("byte_fallback"):
                return settings, {}
            files = {}
        elif self.model.falls_back_on_bytes:
            files = {WHOLE: json.dumps(self._as_whole(settings["extra_ids"])).encode()}
        else:
            return settings, {}
        usual = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
        generic = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
        }
        return usual | settings | generic, files

    def _as_whole(self, sentinels: int) -> dict[str, Any]:
        """The content of tokenizer.json. The sentinels count down from the last id."""
        names = (f"<extra_id_{number}>" for number in reversed(range(sentinels)))
        added = [name for name in names if name not in self.tokens]
        pieces = [*self.model.pieces, *((name, 0.0) for name in added)]
        special = {"<pad>", "</s>", "<unk>", *added}
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        table = base64.b64encode(self.model.character_map).decode()
        spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always"}
        first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
        end = {"SpecialToken": {"id": "</s>", "type_id": 0}}
        return {
            "version": "1.0",
            "added_tokens": [
                {"id": number, "content": text, "special": True, **flags}
                for number, (text, _) in enumerate(pieces)
                if text in special
            ],
            "normalizer": {"type": "Precompiled", "precompiled_charsmap": table} if table else None,
            "pre_tokenizer": {
                "type": "Sequence",
                "pretokenizers": [{"type": "WhitespaceSplit"}, spaces],
            },
            "model": {
                "type": "Unigram",
                "vocab": pieces,
                "unk_id": self.unknown_id,
                "byte_fallback": True,
            },
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [first, end],
                "pair": [first, end, second, end],
                "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}},
            },
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, spaces]},
        }

    def _sentinels(self) -> int:
        return sum(token.startswith("<extra_id_") for token in self.tokens)


class Bytes(Vocabulary):
    """ByT5's: three special tokens, each byte, and then sentinels. It has no file."""

    tokenizer_class = "ByT5Tokenizer"
    needs: ClassVar = {}
    settings: ClassVar = {"extra_ids": kinds.COUNT}
    padding = 128

    def read_tokens(self) -> dict[str, int]:
        tokens = ["<pad>", "</s>", "<unk>", *map(chr, range(256))]
        return {token: number for number, token in enumerate(tokens)}

    def shown(self, config: Config) -> Config:
        """As in the tokenizer that is published for ByT5, sentinels fill the spare rows."""
        spare = config["vocab_size"] - len(self.tokens)
        return {"extra_ids": min(max(spare, 0), -len(self.tokens) % self.padding)}

    def size(self, settings: Config) -> int:
        return len(self.tokens) + int(settings["extra_ids"])


def _ids(table: object, name: str) -> dict[str, int]:
    if not isinstance(table, dict) or not all(map(kinds.COUNT.fits, table.values())):
        raise InvalidArgumentError(f"{name} does not map each token to its id")
    return table


def _has_capitals(word: str) -> bool:
    return word != word.lower()


def _has_marks(word: str) -> bool:
    """Whether stripping accents changes it. That drops Hindi's vowel signs, and splits Hangul."""
    if word.isascii():
        return False
    is_marked = any(unicodedata.category(character) == "Mn" for character in word)
    return is_marked or not unicodedata.is_normalized("NFD", word)


def _is_common(has_feature: Callable[[str], bool], words: Sequence[str]) -> bool:
    def script(word: str) -> str:
        return unicodedata.name(word[0], "").partition(" ")[0]

    found = list(filter(has_feature, words))
    if not found or len(found) > _STRAY_SHARE * len(words):
        return bool(found)
    totals = Counter(map(script, words))
    counts = Counter(map(script, found)).items()
    return any(n > max(_FEW, _STRAY_SHARE_OF_SCRIPT * totals[name]) for name, n in counts)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The number and the value of each field of a protobuf message."""
    at = 0
    while at < len(message):
        tag, at = varint.decode(message, at)
        if tag & 7 == 0:
            number, at = varint.decode(message, at)
            yield tag >> 3, number
            continue
        size, at = varint.decode(message, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
        if at + size > len(message):
            raise CorruptCheckpointError("a field is cut short")
        yield tag >> 3, message[at : at + size]
        at += size
