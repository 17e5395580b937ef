"""tests/live/test_export.py has transformers load and run what is exported."""

import json
import os
import shutil
import zipfile

import numpy as np
import pytest
import safetensors

import ckptcodec as cc
from scripts import authors
from tests.helpers import SAMPLES, assert_same, flip, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:the folder has no tokenizer")


def read(path):
    return json.loads(path.read_text("utf-8"))


@pytest.mark.parametrize("kind", [kind for kind in authors.TINY if "rms" not in kind])
def test_the_family_is_detected_and_its_rules_lead_back(publish, out, path, command, kind):
    report = command("export", publish(kind), out, "--json").json
    assert report["family"] == kind.partition("-")[0]
    assert report["files"] == sorted(os.listdir(out))
    assert report["config"] == read(out / "config.json")
    assert safetensors.safe_open(out / "model.safetensors", "numpy").metadata() == {"format": "pt"}

    assert command("convert", out, path, "--rules", report["family"], "--reverse").status == 0
    original = authors.tiny(kind)[0]
    assert_same(cc.load(path), {name: original[name] for name in report["written"]})
    assert all("pooler" in name for name in original.keys() - report["written"].keys())


def test_older_folders_of_transformers_lead_back_too(publish, out):
    cc.export(publish("bert"), out)
    older = {name.replace("Norm.weight", "Norm.gamma"): a for name, a in cc.load(out).items()}
    assert not cc.diff(
        older, authors.tiny("bert")[0], rules="bert", reverse=True
    ).summary.has_changes()


def test_the_state_of_training_is_left_out_unless_the_averages_are_wanted(publish, out):
    bias, ones = "bert/pooler/dense/bias", np.ones(8, np.float32)
    more = {
        f"{bias}/{end}": ones for end in ("AdamWeightDecayOptimizer", "ExponentialMovingAverage")
    }
    source = publish("bert", more | {"global_step": 1, "loss_scale": 2.0})
    assert set(cc.export(source, out).dropped.values()) == {"training"}
    assert_same(cc.load(out)["bert.pooler.dense.bias"], authors.tiny("bert")[0][bias])
    cc.export(source, out, ema=True, overwrite=True)
    assert_same(cc.load(out)["bert.pooler.dense.bias"], ones)


def test_an_unknown_head_is_named_and_an_unknown_part_of_the_model_is_refused(publish, out):
    source = publish("bert", {"crf/transitions": [1.0], "bert/encoder/layer_0/adapter": [1.0]})
    with pytest.raises(ValueError, match="no place for 'bert/encoder/layer_0/adapter'"):
        cc.export(source, out)
    with pytest.warns(cc.CheckpointWarning, match="left out: 'crf/transitions'"):
        cc.export(source, out, exclude="*/adapter")


@pytest.mark.parametrize(
    ("kind", "tensors", "config", "message"),
    [
        ("bert", {}, {"hidden_size": 16}, "hidden_size is 16 in the settings, but 8 in the check"),
        ("bert", {}, {"num_hidden_layers": 1}, "num_hidden_layers is 1 .* but 2"),
        ("bert", {}, {"num_attention_heads": 3}, "divides hidden_size"),
        ("bert", {}, {"num_attention_heads": "2"}, "whole number"),
        ("bert", {}, {"architectures": "BertForPreTraining"}, "nothing for 'cls.predictions"),
        ("bert", {}, {"architectures": ["Roberta"]}, "choose from BertFor"),
        ("bert", {}, {"architectures": []}, "has to be such as"),
        ("bert", {"bert/encoder/layer_1/output/dense/bias": None}, {}, "nothing for .*1.output"),
        ("bert", {"bert/pooler/dense/bias": [1.0]}, {}, r"is \[1\], but should be \[8\]"),
        ("bert", {"bert/embeddings/position_embeddings": [1.0]}, {}, "no matrix for"),
        ("bert-classifier", {}, {"id2label": {"0": "a"}}, "should be .1, 8."),
        ("bert-classifier", {}, {"num_labels": 2}, "num_labels is 2"),
        ("bert", {}, {"architectures": [["a"]]}, "choose from"),
        ("bert", {}, {"do_lower_case": "no"}, "true or false"),
        ("gpt2", {}, {"architectures": "GPT2ForSequenceClassification"}, "choose from"),
        (
            "t5",
            {},
            {"decoder/Unitransformer.shared_embedding_and_softmax_weights": False},
            "tie_word",
        ),
        ("gpt2", {}, {"n_vocab": 50257}, "vocab_size is 50257"),
        ("t5", {}, {"num_heads": 8}, "num_heads is 8"),
        ("t5", {}, {"feed_forward_proj": "gated-gelu"}, "nothing for .*wi_"),
        ("t5", {}, {"unit_scaling_convention.value": True}, "no T5 with unit_scaling"),
        ("t5", {}, {"DenseReluDense.activation": ["elu"]}, "no T5 with the activation"),
    ],
    ids=str,
)
def test_what_disagrees_is_refused(publish, out, kind, tensors, config, message):
    with pytest.raises(cc.CheckpointError, match=message):
        cc.export(publish(kind, tensors), out, config=config)
    assert os.listdir(out.parent) == ["source"]


@pytest.mark.parametrize(
    ("kind", "file", "key"),
    [("bert", "bert_config.json", "num_attention_heads"), ("gpt2", "hparams.json", "n_head")],
)
def test_the_number_of_heads_is_asked_for(publish, tmp_path, out, command, kind, file, key):
    source = publish(kind, files={file: None})
    assert f"--config {key}=N" in command("export", source, out).err
    (tmp_path / "c.json").write_text(json.dumps({key: 8}), "utf-8-sig")
    for given, heads in ((f"{key}=4", 4), (tmp_path / "c.json", 8)):
        assert command("export", source, out, "--config", given, "--force").status == 0
        assert read(out / "config.json")[key] == heads


def test_t5s_shapes_tell_all_but_its_activation(publish, out):
    with pytest.warns(cc.CheckpointWarning, match="feed_forward_proj, so it is 'gated-gelu'"):
        config = cc.export(publish("t5-gated", files={"operative_config.gin": None}), out).config
    assert [config[key] for key in ("num_heads", "d_kv", "num_decoder_layers")] == [2, 3, 1]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="there is no ../shared/samples")
def test_a_real_t5s_names_and_settings(out):
    with pytest.warns(cc.CheckpointWarning), cc.open(SAMPLES / "t5-index-only") as index:
        tensors = {n: np.zeros(index.info(n).shape, np.float16) for n in index}
    report = cc.export(tensors, out, config=SAMPLES / "t5-index-only" / "operative_config.gin")
    assert (len(report.written), len(report.dropped)) == (52, 53)
    assert report.config.items() >= {"feed_forward_proj": "gated-gelu", "d_kv": 64}.items()
    assert not report.config.keys() & {"MIXTURE_NAME"}


@pytest.mark.parametrize(
    ("token", "is_lower"), [("<S>", True), ("Hello", False), ("Москва", False), ("한국", True)]
)
def test_the_vocabulary_shows_whether_a_bert_is_cased(publish, out, token, is_lower):
    cc.export(publish("bert", files={"vocab.txt": f"\ufeff[PAD]\r\n{token}\r\n"}), out)
    assert read(out / "tokenizer_config.json")["do_lower_case"] is is_lower
    assert ("strip_accents" in read(out / "tokenizer_config.json")) == (token == "한국")
    assert (out / "vocab.txt").read_bytes() == f"[PAD]\n{token}\n".encode()


def test_what_is_stated_comes_before_what_is_carried_over_or_shown(publish, out, command):
    carried = json.dumps({"do_lower_case": True, "model_max_length": 3})
    source = publish("bert", files={"tokenizer_config.json": carried})
    assert "is cased" in command("export", source, out, "--config", "do_lower_case=FALSE").out
    assert read(out / "tokenizer_config.json")["model_max_length"] == 3
    warned = command("export", source, out, "--config", "do_lowercase=false", "--force").err
    assert "did you mean do_lower_case" in warned


def test_a_runs_settings_and_tokenizer_may_be_elsewhere(publish, tmp_path, out):
    published = publish("bert")
    (tmp_path / "run").mkdir()
    run = cc.convert(published, tmp_path / "run" / "model.ckpt-9").path
    assert "vocab.txt" in cc.export(run, out, config=published).files
    (tmp_path / "words.txt").write_text("a\nb\n")
    cc.export(run, out, config=published, tokenizer=tmp_path / "words.txt", overwrite=True)
    assert (out / "vocab.txt").read_text() == "a\nb\n"
    with pytest.raises(FileNotFoundError, match="no folder with vocab"):
        cc.export(run, out, config=published, tokenizer=published / "typo", overwrite=True)


def test_half_a_tokenizer_is_none(publish, out):
    with pytest.warns(cc.CheckpointWarning, match="give encoder.json and vocab.bpe with"):
        report = cc.export(publish("gpt2", files={"vocab.bpe": None}), out)
    assert report.files == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_from_an_archive(publish, tmp_path, out, format):
    source = publish("bert")
    archive = shutil.make_archive(tmp_path / "bert", format, tmp_path, "source")
    if format == "zip":
        with zipfile.ZipFile(archive, "a") as file:
            file.writestr("__MACOSX/source/._model.ckpt.index", "")
            file.writestr("notes.txt", "")
    cc.export(archive, out)
    cc.export(source, tmp_path / "plain")
    assert snapshot(out) == snapshot(tmp_path / "plain")


@pytest.mark.parametrize("name", ["bert.zip", "source/model.ckpt"])
def test_from_a_url(publish, web, out, name):
    shutil.make_archive(web.folder / "bert", "zip", publish("bert"))
    assert "vocab.txt" in cc.export(f"{web.url}/{name}", out).files


def test_an_old_folder_is_written_to_only_by_force_and_with_a_whole_export(publish, tmp_path, out):
    source = publish("bert")
    out.mkdir()
    (out / "stale.bin").write_text("old")
    with pytest.raises(ValueError, match="--force"):
        cc.export(source, out)

    flip(data := source / "model.ckpt.data-00000-of-00001", -1)
    before = snapshot(tmp_path)
    with pytest.raises(cc.CorruptCheckpointError):
        cc.export(source, out, overwrite=True)
    assert snapshot(tmp_path) == before

    flip(data, -1)
    report = cc.export(source, f"{out}/", overwrite=True)
    assert sorted(os.listdir(out)) == sorted([*report.files, "stale.bin"])
    assert sorted(os.listdir(tmp_path)) == ["out", "source"]


def test_the_old_files_come_back_if_the_last_rename_fails(publish, tmp_path, out, monkeypatch):
    cc.export(source := publish("bert"), out)
    before, replace = snapshot(tmp_path), os.replace

    def failing(old, new):
        if new == str(out / "vocab.txt"):
            raise KeyboardInterrupt
        replace(old, new)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(KeyboardInterrupt):
        cc.export(source, out, config={"use_cache": False}, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["source", "."])
def test_force_replaces_only_the_files_of_an_export(publish, tmp_path, name):
    source = publish("bert")
    (tmp_path / name / "model.safetensors").write_text("old")
    before = snapshot(tmp_path)
    report = cc.export(source, tmp_path / name, overwrite=True)
    after = snapshot(tmp_path)
    written = {os.path.normpath(os.path.join(name, file)) for file in report.files}
    assert after.keys() == before.keys() | written
    assert {file for file in before if before[file] != after[file]} <= written
    assert cc.verify(tmp_path / name / "model.safetensors").ok


@pytest.mark.parametrize("name", ["file", "absent/out", "rival", "source"])
def test_what_force_does_not_allow(publish, tmp_path, name):
    source = publish("bert")
    (tmp_path / "file").touch()
    (tmp_path / "rival").mkdir()
    (tmp_path / "rival" / "tokenizer.json").write_text("{}")
    own = cc.convert(source, source / "model.safetensors").path
    before = snapshot(tmp_path)
    reasons = "not a folder|create it first|another tokenizer|this is the source"
    with pytest.raises(cc.CheckpointError, match=reasons):
        cc.export(own, tmp_path / name, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["w"], "convert --rules FILE"),
        ([f"{n}/bert/embeddings/word_embeddings" for n in "ab"], "scopes 'a/' and 'b/'"),
        (["model/wte", "bert/embeddings/word_embeddings"], "choose with --family"),
    ],
)
def test_no_family_or_two(out, names, message):
    with pytest.raises(cc.CheckpointError, match=message):
        cc.export(dict.fromkeys(names, np.ones((1, 1))), out)
