"""transformers 5 loads what export writes, and computes what 4 does from the checkpoint itself."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import torch
import transformers
from sentencepiece import sentencepiece_model_pb2

import ckptcodec as cc
from ckptcodec.porting.families import FAMILIES
from scripts import authors, oracle
from tests.helpers import ROOT, SAMPLES
from tests.live import older_keras_models, older_transformers

BERTS = {
    "bert": {"architectures": ["BertModel"]},
    "bert-pretraining": {"architectures": ["BertForPreTraining"]},
    "bert-classifier": {"architectures": ["BertForSequenceClassification"], "num_labels": 3},
    "bert-squad": {"architectures": ["BertForQuestionAnswering"]},
}
# Google's ALBERT has the tanh form of GELU, and its ELECTRA has erf.
ALBERT = authors.TINY_ALBERT | {"hidden_act": "gelu_new"}
ELECTRA = authors.TINY_BERT | {"embedding_size": 4}
RELATIVES = {
    "albert": ALBERT | {"architectures": ["AlbertModel"]},
    "albert-pretraining": ALBERT | {"architectures": ["AlbertForPreTraining"]},
    "albert-classifier": ALBERT
    | {"architectures": ["AlbertForSequenceClassification"], "num_labels": 3},
    "electra": ELECTRA | {"architectures": ["ElectraForPreTraining"]},
}
KINDS = (*authors.TINY, *authors.RELATIVES)


def reference_config(kind):
    if kind in BERTS:
        return authors.TINY_BERT | BERTS[kind] | {"model_type": "bert"}
    if kind in RELATIVES:
        return RELATIVES[kind] | {"model_type": kind.partition("-")[0]}
    if kind == "gpt2":
        sizes = {"vocab_size": 9, "n_positions": 10, "n_embd": 8, "n_head": 2, "n_layer": 2}
        return sizes | {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}
    config = {"vocab_size": 9, "d_model": 8, "d_kv": 3, "d_ff": 12, "num_heads": 2}
    config |= {"num_layers": 2, "num_decoder_layers": 1}
    if "gated" in kind:
        config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    return config | {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"]}


def save(folder, tensors, config):
    folder.mkdir(exist_ok=True)
    oracle.save(folder / "m.ckpt", {n: (a, a.dtype.name) for n, a in tensors.items()}, "bundle")
    (folder / "reference.json").write_text(json.dumps(config))
    return folder / "m.ckpt"


def run_transformers_4(checkpoints):
    words = [sys.executable, older_transformers.__file__, *checkpoints]
    environment = authors.transformers_4()
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]


def load(folder):
    architecture = json.loads((folder / "config.json").read_text())["architectures"][0]
    model_class = getattr(transformers, architecture)
    model, loading = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    return model


def assert_outputs(model, wanted, tolerance=1e-4):
    found = older_transformers.outputs(model)
    assert found.keys() == wanted.keys()
    for name in wanted:
        torch.testing.assert_close(found[name], wanted[name], atol=tolerance, rtol=tolerance)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    for kind in KINDS:
        tensors, files = authors.tiny(kind)
        save(root / kind, tensors | {"global_step": np.array(7)}, reference_config(kind))
        for name, text in files.items():
            (root / kind / name).write_text(text, "utf-8")
    save(
        root / "gpt2", authors.tiny("gpt2")[0], reference_config("gpt2")
    )  # its loader wants no step
    generator = {"architectures": ["ElectraForMaskedLM"], "hidden_size": 6, "num_hidden_layers": 1}
    save(root / "generator", authors.tiny("electra")[0], reference_config("electra") | generator)
    run_transformers_4([root / kind / "m.ckpt" for kind in (*KINDS, "generator")])
    return root


@pytest.mark.parametrize("kind", KINDS)
def test_the_outputs_are_those_of_the_older_loaders(tiny, tmp_path, kind):
    report = cc.export(tiny / kind, tmp_path / "out")
    assert report.config["architectures"] == reference_config(kind)["architectures"]
    assert_outputs(load(tmp_path / "out"), torch.load(tiny / kind / "reference.pt"))


def test_so_are_those_of_electras_generator(tiny, tmp_path):
    config = {"architectures": "ElectraForMaskedLM"}
    cc.export(tiny / "electra", tmp_path / "out", config=config)
    assert_outputs(load(tmp_path / "out"), torch.load(tiny / "generator" / "reference.pt"))


@pytest.fixture(scope="module")
def saved_by_keras(tmp_path_factory):
    root = tmp_path_factory.mktemp("h5")
    environment = authors.transformers_4() | {"TF_USE_LEGACY_KERAS": "1"}
    words = [sys.executable, older_keras_models.__file__, root]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return root


@pytest.mark.parametrize("architecture", older_keras_models.ARCHITECTURES)
def test_a_tf_model_h5_computes_what_it_did_in_tensorflow(saved_by_keras, tmp_path, architecture):
    report = cc.export(saved_by_keras / architecture, tmp_path / "out")
    assert report.config["architectures"] == [architecture]
    assert not report.assumed
    with np.load(saved_by_keras / f"{architecture}.npz") as arrays:
        wanted = {name: torch.from_numpy(array) for name, array in arrays.items()}
    assert_outputs(load(tmp_path / "out"), wanted)


def test_those_loaders_run_unchanged_with_no_tensorflow(tiny, tmp_path, without_tensorflow):
    folders = [
        shutil.copytree(tiny / kind, tmp_path / kind) for kind in ("bert-pretraining", "gpt2")
    ]
    for folder in folders:
        (folder / "reference.pt").unlink()
    words = [
        "-m",
        "ckptcodec.compat",
        older_transformers.__file__,
        *(f / "m.ckpt" for f in folders),
    ]
    without_tensorflow(*words, first=[authors.transformers_4()["PYTHONPATH"]])
    for folder in folders:
        found, wanted = (torch.load(f / "reference.pt") for f in (folder, tiny / folder.name))
        torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize(
    "architecture", ["BertForMaskedLM", "BertForNextSentencePrediction", "BertModel"]
)
def test_an_architecture_that_is_asked_for(tiny, tmp_path, architecture):
    cc.export(tiny / "bert-pretraining", tmp_path / "out", config={"architectures": architecture})
    assert type(load(tmp_path / "out")).__name__ == architecture


@pytest.mark.parametrize("kind", ["bert-classifier", "albert-pretraining", "electra", "gpt2", "t5"])
def test_transformers_loads_and_runs_every_setting_that_is_accepted(tiny, tmp_path, kind):
    """Each setting in turn gets the first of these values that the export takes."""
    family = FAMILIES[kind.partition("-")[0]]
    for key, allowed in family.settings.items():
        for value in filter(allowed.fits, (True, 1, 0, None, "gated-silu", "laplace", {})):
            with contextlib.suppress(cc.CheckpointError):
                cc.export(tiny / kind, tmp_path / "out", config={key: value}, overwrite=True)
                assert older_transformers.outputs(load(tmp_path / "out")), key
                break


@pytest.mark.parametrize(
    ("kind", "text", "ids"),
    [
        *((kind, "Hello worlds!", [2, 5, 6, 7, 8, 3]) for kind in ("bert", "albert", "electra")),
        ("gpt2", "ab abc<|endoftext|>", [2, 5, 6, 8]),
    ],
)
def test_the_tokenizer_works(tiny, tmp_path, kind, text, ids):
    cc.export(tiny / kind, tmp_path / "out")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(text).input_ids == ids


def tokenizer_of(tiny, tmp_path, kind, rows, files):
    """The exported tokenizer, of a model whose embedding has so many rows."""
    tensors = authors.tiny(kind)[0]
    name = "shared/embedding" if kind == "t5" else "bert/embeddings/word_embeddings"
    tensors[name] = np.zeros((rows, tensors[name].shape[1]), np.float32)
    source = shutil.copytree(tiny / kind, tmp_path / "source")
    cc.save(source / "m.ckpt", tensors, "bundle", overwrite=True)
    for file, content in files.items():
        (source / file).write_bytes(content)
    if kind != "t5":
        settings = json.loads((source / f"{kind}_config.json").read_text())
        (source / f"{kind}_config.json").write_text(json.dumps(settings | {"vocab_size": rows}))
    cc.export(source, tmp_path / "out")
    return transformers.AutoTokenizer.from_pretrained(tmp_path / "out")


def trained_pieces(size=200, **options):
    model = io.BytesIO()
    lines = (ROOT / "README.md").read_text("utf-8").lower().splitlines()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=size, pad_id=0, **options
    )
    return model.getvalue()


@pytest.mark.parametrize("sentinels", [0, 7, 100])
def test_t5s_tokenizer_has_the_sentinels_of_the_gin_file(tiny, tmp_path, sentinels):
    pieces = trained_pieces(eos_id=1, unk_id=2, bos_id=-1)
    gin = f"{authors.t5_gin(is_gated=False)}SentencePieceVocabulary.extra_ids = {sentinels}"
    files = {"spiece.model": pieces, "operative_config.gin": gin.encode()}
    tokenizer = tokenizer_of(tiny, tmp_path, "t5", 300, files)
    wanted = sentencepiece.SentencePieceProcessor(model_proto=pieces).encode("read a file")
    assert tokenizer("read a file").input_ids == [*wanted, 1]
    assert len(tokenizer) == 200 + sentinels
    assert tokenizer.get_vocab().get("<extra_id_0>", 199) == 199 + sentinels


@pytest.mark.parametrize("sentinels", [0, 7])
def test_mt5s_tokenizer_spells_rare_characters_in_bytes(tiny, tmp_path, sentinels):
    pieces = trained_pieces(500, eos_id=1, unk_id=2, bos_id=-1, byte_fallback=True)
    gin = f"{authors.t5_gin(is_gated=False)}SentencePieceVocabulary.extra_ids = {sentinels}"
    files = {"spiece.model": pieces, "operative_config.gin": gin.encode()}
    tokenizer = tokenizer_of(tiny, tmp_path, "t5", 512, files)
    original = sentencepiece.SentencePieceProcessor(model_proto=pieces)
    for text in ("read a \u6771\u4eac file", " \ufb01le\t\U0001f600  Z\u00fcrich\n"):
        ids = tokenizer(text).input_ids
        assert ids == [*original.encode(text), 1]
        assert tokenizer.decode(ids, skip_special_tokens=True) == original.decode(ids)
    assert len(tokenizer) == 500 + sentinels
    assert tokenizer.get_vocab().get("<extra_id_0>", 499) == 499 + sentinels
    batch = tokenizer(["a", "read a file"], padding=True)
    assert batch.keys() == {"input_ids", "attention_mask"}
    assert batch.input_ids[0][-1] == 0


def test_byt5s_tokenizer_gives_bytes(tiny, tmp_path):
    gin = f"{authors.t5_gin(is_gated=False)}run.vocabulary = @ByteVocabulary()"
    tokenizer = tokenizer_of(tiny, tmp_path, "t5", 384, {"operative_config.gin": gin.encode()})
    assert tokenizer("h\u00e9").input_ids == [*(byte + 3 for byte in "h\u00e9".encode()), 1]
    assert len(tokenizer) == 384


def test_alberts_tokenizer_gives_sentencepieces_ids(tiny, tmp_path):
    special = ["[CLS]", "[SEP]", "[MASK]"]
    pieces = trained_pieces(unk_id=1, eos_id=-1, bos_id=-1, control_symbols=special)
    tokenizer = tokenizer_of(tiny, tmp_path, "albert", 200, {"30k-clean.model": pieces})
    wanted = sentencepiece.SentencePieceProcessor(model_proto=pieces).encode("read a file")
    assert tokenizer("Read a File").input_ids == [2, *wanted, 3]
    pair = tokenizer("read a file", "read a file")
    assert pair.token_type_ids == [0] * (len(wanted) + 2) + [1] * (len(wanted) + 1)


def test_alberts_tokenizer_splits_a_comma_from_a_number(tiny, tmp_path):
    model = sentencepiece_model_pb2.ModelProto.FromString(
        trained_pieces(unk_id=1, eos_id=-1, bos_id=-1, control_symbols=["[CLS]", "[SEP]", "[MASK]"])
    )
    for piece in ("\u25812010", "\u25812010,"):
        model.pieces.add(piece=piece, score=-5)
    files = {"30k-clean.model": model.SerializeToString()}
    tokenizer = tokenizer_of(tiny, tmp_path, "albert", 202, files)
    assert tokenizer.tokenize("2010,") == ["\u25812010", ","]


@pytest.mark.parametrize("kind", ["bert", "albert", "electra"])
def test_word_pieces_mark_the_second_text_of_a_pair(tiny, tmp_path, kind):
    cc.export(tiny / kind, tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer("hello", "world").token_type_ids == [0, 0, 0, 1, 1]


def test_no_pad_or_mask_token_is_added_beyond_the_embedding(tiny, tmp_path):
    tokens = b"[UNK]\n[CLS]\n[SEP]\nhello\n"
    tokenizer = tokenizer_of(tiny, tmp_path, "bert", 4, {"vocab.txt": tokens})
    assert len(tokenizer) == 4
    assert tokenizer("hello").input_ids == [1, 3, 2]


@pytest.mark.parametrize("word", ["\u092e\u0947\u0902", "\u0e19\u0e49\u0e33", "\u6771\u4eac"])
def test_a_word_with_marks_or_of_several_kanji_stays_whole(tiny, tmp_path, word):
    tokens = "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", word, word[0]])
    tokenizer = tokenizer_of(tiny, tmp_path, "bert", 9, {"vocab.txt": tokens.encode()})
    assert tokenizer.tokenize(word) == [word]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="there is no ../shared/samples")
@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_real_tiny_checkpoints(tmp_path, name):
    config = {"tokenizer_class": None} if name == "gpt2" else {}
    if config:  # its toy vocabulary has the ids of the full-sized model
        with pytest.raises(cc.CheckpointError, match="13435 tokens and the model 356"):
            cc.export(SAMPLES / name, tmp_path / "out")
    cc.export(SAMPLES / name, tmp_path / "out", config=config)
    assert all(
        v.isfinite().all() for v in older_transformers.outputs(load(tmp_path / "out")).values()
    )
    if name == "bert":
        tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
        assert tokenizer("All work").input_ids == [2, 5, 6, 3]


@pytest.mark.parametrize("is_saved_again", [False, True])
def test_the_way_back_restores_in_tensorflow(tiny, tmp_path, is_saved_again):
    cc.export(tiny / "bert-pretraining", folder := tmp_path / "out")
    if is_saved_again:
        load(folder).save_pretrained(folder := tmp_path / "again", max_shard_size=2000)
        assert (folder / "model.safetensors.index.json").exists()
    cc.convert(
        folder, tmp_path / "back.ckpt", "bundle", rules="bert", reverse=True, state_file=True
    )

    wanted = authors.tiny("bert-pretraining")[0]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variables = {n: tf.compat.v1.get_variable(n, value.shape) for n, value in wanted.items()}
        tf.compat.v1.train.Saver().restore(session, tf.train.latest_checkpoint(tmp_path))
        np.testing.assert_equal(session.run(variables), wanted)


@pytest.mark.skipif(not os.environ.get("REAL_MODELS"), reason="`make test-models` runs these")
@pytest.mark.parametrize(
    ("name", "model_class", "beside"),
    [
        ("google-bert/bert-base-uncased", "BertForPreTraining", {"vocab.txt": "vocab.txt"}),
        ("google-bert/bert-base-cased", "BertForPreTraining", {"vocab.txt": "vocab.txt"}),
        (
            "openai-community/gpt2",
            "GPT2LMHeadModel",
            {"vocab.json": "encoder.json", "merges.txt": "vocab.bpe"},
        ),
        ("google-t5/t5-small", "T5ForConditionalGeneration", {"spiece.model": "spiece.model"}),
        ("google/flan-t5-small", "T5ForConditionalGeneration", {"spiece.model": "spiece.model"}),
    ],
)
def test_published_models(tmp_path, name, model_class, beside):
    """Our rules name the weights for TensorFlow to write, and transformers 4 vouches for that."""
    original = getattr(transformers, model_class).from_pretrained(name)
    config, wanted = original.config, older_transformers.outputs(original)
    original.save_pretrained(tmp_path / "original")
    cc.convert(tmp_path / "original", tmp_path / "named", rules=config.model_type, reverse=True)
    with open(huggingface_hub.hf_hub_download(name, "config.json")) as file:
        settings = json.load(file) | {"architectures": [model_class]}
    tensors = {key: value for key, value in cc.load(tmp_path / "named").items() if "/" in key}
    checkpoint = save(tmp_path / "tf", tensors, settings)
    for theirs, authors_name in beside.items():
        shutil.copy(huggingface_hub.hf_hub_download(name, theirs), tmp_path / "tf" / authors_name)
    run_transformers_4([checkpoint])
    assert_outputs(original, torch.load(tmp_path / "tf" / "reference.pt"), tolerance=1e-3)

    matched = cc.match(checkpoint, tmp_path / "original")
    assert matched.ok
    by_match = cc.convert(checkpoint, tmp_path / "matched.safetensors", rules=matched.rules).path
    assert not cc.diff(by_match, tmp_path / "original").summary.has_changes()

    heads = {"bert": {"num_attention_heads": 12}, "gpt2": {"n_head": 12}}.get(config.model_type)
    cc.export(checkpoint, tmp_path / "out", config=heads)
    assert_outputs(load(tmp_path / "out"), wanted, tolerance=1e-5)
    text = "Café owners in Zürich don't sell 3,000 TensorFlow checkpoints! <extra_id_0> [MASK]"
    ours, theirs = map(transformers.AutoTokenizer.from_pretrained, (tmp_path / "out", name))
    assert ours(text).input_ids == theirs(text).input_ids
