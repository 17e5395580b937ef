"""The tokenizer of an export is the model's own. tests/live/test_export.py runs some of these."""

import json

import numpy as np
import pytest

import ckptcodec as cc
from scripts import authors

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ENGLISH = [f"word{i}" for i in range(4000)]
HINDI = [f"\u092e\u0947{i}" for i in range(30)]


@pytest.fixture
def bert(publish):
    def bert(words, rows=None, **files):
        table = np.zeros((rows or len(SPECIAL) + len(words), 8), np.float32)
        settings = json.dumps({"num_attention_heads": 2, "hidden_act": "gelu"})
        usual = {"vocab.txt": "\n".join([*SPECIAL, *words]), "bert_config.json": settings}
        return publish("bert", {"bert/embeddings/word_embeddings": table}, usual | files)

    return bert


@pytest.fixture
def t5(publish):
    def t5(rows, pieces=None, gin="", **options):
        files = {"operative_config.gin": authors.t5_gin(is_gated=False) + gin}
        if pieces is not None:
            texts = pieces if isinstance(pieces, list) else [f"p{i}" for i in range(pieces)]
            files["spiece.model"] = authors.sentencepiece(texts, **options)
        return publish("t5", {"shared/embedding": np.zeros((rows, 8), np.float32)}, files)

    return t5


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        (HINDI, {"strip_accents": False}),
        (["\u0e19\u0e49\u0e33"], {"strip_accents": False}),
        (ENGLISH + HINDI, {"strip_accents": False}),
        ([*ENGLISH, "caf\u00e9", "TensorFlow"], {}),
        (["\u6771\u4eac"], {"tokenize_chinese_chars": False}),
        (["##\u898b\u308b"], {"tokenize_chinese_chars": False}),
        (["\u6771", "##\u4eac"], {}),
    ],
    ids=["hindi", "thai", "some hindi", "strays", "kanji", "kanji and kana", "chinese"],
)
def test_the_tokens_show_how_the_text_was_prepared(bert, out, words, wanted):
    usual = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "model_max_length": 10}
    report = cc.export(bert(words), out)
    assert report.tokenizer_config == usual | wanted
    assert report.assumed.keys() >= wanted.keys()


def test_a_tokenizer_json_tells_it_itself(bert, out):
    normalizer = {"type": "BertNormalizer", "lowercase": False, "handle_chinese_chars": False}
    whole = json.dumps({"normalizer": normalizer, "model": {"vocab": {"a": 0}}})
    settings = cc.export(bert(["a"], **{"tokenizer.json": whole}), out).tokenizer_config
    assert settings["do_lower_case"] is False
    assert settings["tokenize_chinese_chars"] is False


@pytest.mark.parametrize(
    "files",
    [
        {"vocab.txt": "\n".join([*SPECIAL, "", "a"])},
        {"vocab.txt": "a\nb\nc\nd\n"},
        {"added_tokens.json": '{"new": 6}'},
        {"tokenizer_config.json": '{"added_tokens_decoder": {"6": {"content": "new"}}}'},
        {"tokenizer.json": '{"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": 6}]}'},
    ],
    ids=[
        "a blank line",
        "no special tokens",
        "added",
        "added in the settings",
        "added to the whole",
    ],
)
def test_ids_beyond_the_embedding_are_refused(bert, out, files):
    source = bert(["a"], **files)
    with pytest.raises(cc.CheckpointError, match="has 7 tokens and the model 6, so some ids"):
        cc.export(source, out)
    report = cc.export(source, out, config={"tokenizer_class": None})
    assert report.files == ["config.json", "model.safetensors"]


def test_a_vocabulary_that_is_far_too_small_has_to_be_confirmed(t5, out):
    source = t5(2560, 320)
    with pytest.raises(cc.CheckpointError, match=r"another model's.*tokenizer_size=420"):
        cc.export(source, out)
    report = cc.export(source, out, config={"tokenizer_size": 420})
    assert report.tokenizer_config == {"tokenizer_class": "T5Tokenizer", "extra_ids": 100}


@pytest.mark.parametrize(
    ("rows", "pieces", "gin", "sentinels"),
    [
        (256, 128, "", 100),
        (128, 128, "", 0),
        (256, 128, "SentencePieceVocabulary.extra_ids = 0", 0),
        (256, 128, "n = 7\nseqio.SentencePieceVocabulary.extra_ids = %n", 7),
        (128, ["<pad>", "</s>", "<unk>", "\u2581<extra_id_0>"], "", 0),
    ],
)
def test_t5s_sentinels(t5, out, rows, pieces, gin, sentinels):
    report = cc.export(t5(rows, pieces, gin), out)
    assert report.tokenizer_config["extra_ids"] == sentinels
    assert ("extra_ids" in report.assumed) == (not gin)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gin": "SentencePieceVocabulary.extra_ids = 100"}, "228 tokens and the model 128"),
        ({"trainer": b"\x18\x02"}, "not a unigram model"),
        ({"normalizer": b"\x18\x00"}, "no space before the first word"),
        ({"unknown": 0}, "no <unk> at id 2"),
        ({"trainer": b"\x1a\x7f"}, "not a SentencePiece model"),
    ],
    ids=str,
)
def test_pieces_that_transformers_would_get_wrong_are_refused(t5, out, options, message):
    with pytest.raises(cc.CheckpointError, match=message):
        cc.export(t5(128, 128, **options), out)


@pytest.mark.parametrize(
    ("gin", "config"),
    [
        ("run.vocabulary = @t5.data.ByteVocabulary()", {}),
        ("MIXTURE_NAME = 'byt5_mc4'\nget_vocabulary.mixture_or_task_name = %MIXTURE_NAME", {}),
        ("", {"tokenizer_class": "ByT5Tokenizer"}),
    ],
)
def test_byt5_gets_its_own_tokenizer_though_another_is_beside_it(t5, out, gin, config):
    report = cc.export(t5(384, 200, gin), out, config=config)
    assert report.tokenizer_config == {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 125}
    assert "spiece.model" not in report.files


def test_mt5_gets_a_tokenizer_that_falls_back_on_bytes(t5, tmp_path, out):
    source = t5(128, 128, trainer=b"\x98\x02\x01")
    report = cc.export(source, out)
    assert report.tokenizer_config["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert json.loads((out / "tokenizer.json").read_text())["model"]["byte_fallback"]
    assert cc.export(source, out, overwrite=True).files == report.files
    again = cc.export(source, tmp_path / "again", tokenizer=out)
    assert again.tokenizer_config == report.tokenizer_config


def test_an_alberts_pieces_cannot_fall_back_on_bytes(publish, out):
    pieces = authors.sentencepiece(list("abcdefghi"), unknown=1, trainer=b"\x98\x02\x01")
    with pytest.raises(cc.CheckpointError, match="falls back on bytes"):
        cc.export(publish("albert", files={"30k-clean.model": pieces}), out)


def test_lower_casing_a_cased_vocabulary_also_strips_accents(bert, out):
    report = cc.export(bert(["Caf\u00e9"]), out, config={"do_lower_case": True})
    assert "strip_accents" not in report.tokenizer_config


def test_an_alberts_pieces_without_cls_and_sep_overrun_the_embedding(publish, out):
    pieces = authors.sentencepiece(list("abcdefghi"), unknown=1)
    with pytest.raises(cc.CheckpointError, match="has 11 tokens and the model 9"):
        cc.export(publish("albert", files={"30k-clean.model": pieces}), out)
