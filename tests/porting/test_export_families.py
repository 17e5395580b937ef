"""Which model a checkpoint has, in which scope, and which of its weights may be left out."""

import numpy as np
import pytest

import ckptcodec as cc
from scripts import authors
from tests.helpers import assert_same

pytestmark = pytest.mark.filterwarnings(
    "ignore:the folder has no tokenizer", "ignore:.* has no use for these"
)
ONES = np.ones((8, 8), np.float32)


@pytest.mark.parametrize("kind", ["bert-pretraining", "albert-classifier", "electra", "gpt2", "t5"])
def test_a_scope_in_front_changes_nothing(publish, tmp_path, out, kind):
    source = publish(kind)
    assert cc.export(source, out).family == kind.partition("-")[0]
    tensors = authors.tiny(kind)[0]
    scoped = {f"run/{'' if 'output_' in n else 'module/'}{n}": a for n, a in tensors.items()}
    cc.export(scoped, tmp_path / "scoped", config=source)
    assert_same(cc.load(tmp_path / "scoped"), cc.load(out))


def test_one_of_two_models_is_chosen_by_excluding_the_other(publish, out):
    tensors = authors.tiny("bert")[0]
    source = publish("bert", {f"student/{name}": 2 * array for name, array in tensors.items()})
    with pytest.raises(cc.CheckpointError, match="scopes '' and 'student/'"):
        cc.export(source, out)
    cc.export(source, out, exclude="bert/*")
    assert_same(cc.load(out)["bert.pooler.dense.bias"], 2 * tensors["bert/pooler/dense/bias"])


def test_kerass_norms_are_berts_with_a_doubtful_epsilon(publish, tmp_path, out):
    cc.export(source := publish("bert"), out)
    tensors = authors.tiny("bert")[0]
    respelled = {n.replace("LayerNorm", "layer_normalization_7"): a for n, a in tensors.items()}
    report = cc.export(respelled, tmp_path / "keras", config=source)
    assert_same(cc.load(tmp_path / "keras"), cc.load(out))
    assert report.assumed["layer_norm_eps"].startswith("1e-12")


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("bert-classifier", "head/dense/kernel", ONES),
        ("bert-classifier", "crf/transitions", ONES),
        ("bert-squad", "cls/squad/dense/kernel", ONES),
        ("albert-classifier", "dense/kernel", ONES),
        ("bert-pretraining", "cls/predictions/output_weights", ONES),
        ("electra", "discriminator_predictions/dense_2/kernel", ONES),
        ("bert", "bert/encoder/layer_0/gain", np.float32(2)),
        ("t5", "encoder/block_000/layer_000/rezero_weight", np.float32(2)),
    ],
)
def test_a_weight_that_the_exported_model_may_need_is_refused(publish, out, kind, name, value):
    source = publish(kind, {name: value})
    with pytest.raises(cc.CheckpointError, match=f"no place for '{name}'"):
        cc.export(source, out)
    assert cc.export(source, out, exclude=name).dropped[name] == "filtered"


def test_an_electras_head_for_a_task_has_to_be_asked_for(publish, out):
    head = {"task_specific/rte/dense/kernel": ONES, "task_specific/rte/dense/bias": ONES[0]}
    source = publish("electra", head | {n: None for n in authors.electra() if "electra/" not in n})
    with pytest.raises(cc.CheckpointError, match="logits are then those of the first token"):
        cc.export(source, out)
    report = cc.export(source, out, config={"architectures": "ElectraForTokenClassification"})
    assert report.written["task_specific/rte/dense/kernel"] == "classifier.weight"


def test_an_albert_with_wide_embeddings_gets_a_layer_that_changes_nothing(out):
    config = authors.TINY_ALBERT | {"embedding_size": 8}
    cc.export(authors.values(authors.albert(config)), out, config=config)
    layer = "albert.encoder.embedding_hidden_mapping_in"
    assert_same(cc.load(out)[f"{layer}.weight"], np.eye(8, dtype=np.float32))
    assert not cc.load(out)[f"{layer}.bias"].any()
