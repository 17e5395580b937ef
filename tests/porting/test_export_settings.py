"""The settings of an export to transformers are a closed list, in JSON and in gin."""

import json
from contextlib import nullcontext

import pytest

import ckptcodec as cc
from scripts import authors

pytestmark = pytest.mark.filterwarnings("ignore:the folder has no tokenizer")


def with_gin(publish, lines, kind="t5"):
    gin = authors.t5_gin(is_gated="gated" in kind) + lines
    return publish(kind, files={"operative_config.gin": gin})


@pytest.mark.parametrize(
    "line",
    [
        "VocabEmbedding.scale_variable_like_classifier_weights = True",
        "decoder/Unitransformer.sinusoid_positional_embedding = True",
        "decoder/transformer.Unitransformer.input_full_attention = True",
        "encoder/SelfAttention.attention_kwargs = {\n  'extra_logit': 0.0}",
        "decoder/EncDecAttention.attention_kwargs = {'extra_logit': 0.0}",
        "SelfAttention.attention_func = 'hybrid'",
        "decoder/SelfAttention.relative_attention_type = None",
        "encoder/make_layer_stack.layer_stack_cls = @transformer.ReversibleLayerStack",
        "encoder/make_layer_stack.layers = [@LocalSelfAttention,\n @DenseReluDense]",
        "LayerStack.sublayers_per_layer = \\\n"
        "  [@sublayer_call_layer,  # a ] in a comment\n  @sublayer_residual, @sublayer_rms_norm]",
        "LayerStack.sublayers_final = [@sublayer_scale_norm]",
        "it = True\nunit_scaling_convention.value = %it",
        "SelfAttention.shared_kv = %undefined",
        "SelfAttention:\n  shared_kv = True",
        "get_vocab_embedding_cls.cls = @MixtureOfSoftmaxes",
        "shift_targets.bos_id = 5",
        "run.model_type = 'lm'",
    ],
)
def test_a_gin_setting_without_a_counterpart_is_refused(publish, out, line):
    with pytest.raises(cc.CheckpointError, match="transformers has no T5 with"):
        cc.export(with_gin(publish, line), out)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("SelfAttention.rotary = True", "SelfAttention.rotary is not a known setting"),
        ("encoder/MyLayer.gain = 2", "MyLayer.gain is not a known setting"),
        ("encoder/LayerStack.norm_epsilon = 1e-5", "one layer_norm_epsilon, but this has"),
        ("decoder/DenseReluDense.activation = 'gelu'", "has relu and gelu_new"),
        ("decoder/EncDecAttention.num_heads = 1", "one num_heads"),
        ("include 'other.gin'", "includes other gin files"),
        ("run.mesh_shape = [1,", "never closed"),
        ("words without meaning", "not a gin statement"),
    ],
)
def test_gin_that_is_unknown_or_uneven_is_refused(publish, out, line, message):
    with pytest.raises(cc.CheckpointError, match=message):
        cc.export(with_gin(publish, line), out)


def test_gin_for_training_is_passed_over_and_a_scope_comes_first(publish, out):
    lines = """
import t5.models
DenseReluDense.activation = 'gelu'
Bitransformer.decode.beam_size = 4
my_preprocessor.marker = '# [ @x'
LocalSelfAttention.dropout_rate = 0.1
decoder/Unitransformer.label_smoothing = 0.1
SelfAttention.attention_kwargs = {'float32_logits': True}
LayerStack.sublayers_final = [@transformer.sublayer_rms_norm, @transformer.sublayer_dropout]
sublayer_rms_norm.epsilon = 1e-06
LayerStack.norm_epsilon = 1e-05
"""
    config = cc.export(with_gin(publish, lines), out).config
    assert config["feed_forward_proj"] == "relu"
    assert config["layer_norm_epsilon"] == 1e-5


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("bert", {"hidden_activation": "relu"}, "no setting hidden_activation; did you mean hid"),
        ("bert", {"n_head": 2}, "no setting n_head"),
        ("bert", {"hidden_act": "gelu_tanh"}, "has to be one of gelu, gelu_new"),
        ("bert", {"hidden_dropout_prob": "n/a"}, "a number from 0 to 1"),
        ("bert", {"hidden_dropout_prob": 2}, "a number from 0 to 1"),
        ("bert", {"layer_norm_eps": None}, "layer_norm_eps is None"),
        ("bert", {"pad_token_id": 9}, "less than vocab_size"),
        ("bert", {"dtype": "half"}, "one of float32"),
        ("bert", {"model_type": "roberta"}, "model_type is 'roberta'"),
        ("bert", {"position_embedding_type": "relative_key"}, "has to be absolute"),
        ("bert", {"add_cross_attention": True}, "has to be false"),
        ("bert-squad", {"num_labels": 3}, "should be .3, 8."),
        ("bert-classifier", {"architectures": "BertForMultipleChoice"}, "should be .1, 8."),
        ("bert-classifier", {"id2label": dict.fromkeys("abc", "x")}, "id2label is"),
        ("gpt2", {"tie_word_embeddings": False}, "has to be true"),
        ("t5", {"feed_forward_proj": "gated-"}, "such as gated-gelu"),
        ("albert", {"keep_accents": True}, "BertTokenizer has no setting keep_accents"),
    ],
    ids=str,
)
def test_a_setting_that_transformers_would_ignore_or_refuse(publish, out, kind, config, message):
    with pytest.raises(cc.CheckpointError, match=message):
        cc.export(publish(kind), out, config=config)


def test_an_unknown_key_of_a_file_is_refused_until_it_is_waived(publish, out, command):
    settings = authors.TINY_BERT | {"directionality": "bidi", "ln_type": "preln"}
    source = publish("bert", files={"bert_config.json": json.dumps(settings)})
    assert "give --config ln_type=null" in command("export", source, out).err
    config = command("export", source, out, "--config", "ln_type=null", "--json").json["config"]
    assert not config.keys() & {"directionality", "ln_type"}


@pytest.mark.parametrize(
    ("stated", "wanted"),
    [
        ("BertForMaskedLM", "BertForSequenceClassification"),
        ("BertModel", "BertForSequenceClassification"),
        ("BertForTokenClassification", "BertForTokenClassification"),
    ],
)
def test_the_checkpoints_head_comes_before_a_files(publish, tmp_path, out, stated, wanted):
    labels = 3 if stated == wanted else 2
    (base := tmp_path / "base").mkdir()
    settings = {"architectures": [stated], "id2label": dict(enumerate("abc"[:labels]))}
    (base / "config.json").write_text(json.dumps(settings))
    with pytest.warns(cc.CheckpointWarning) if stated == wanted else nullcontext():
        config = cc.export(publish("bert-classifier"), out, config=base).config
    assert config["architectures"] == [wanted]
    assert config["id2label"]["2"] == ("c" if stated == wanted else "LABEL_2")


def test_a_training_scripts_config_json_is_not_the_models(publish, out):
    source = publish("bert", files={"bert_config.json": None, "config.json": '{"epochs": 3}'})
    config = {"num_attention_heads": 2, "hidden_act": "gelu"}
    assert "epochs" not in cc.export(source, out, config=config).config


@pytest.mark.parametrize(("kind", "gelu"), [("bert", "gelu"), ("albert", "gelu_new")])
def test_with_no_graph_the_report_says_which_gelu_was_taken(publish, out, command, kind, gelu):
    source = publish(kind)
    assert f"Assumed hidden_act = '{gelu}', the " in command("export", source, out).out
    report = cc.export(source, out, config={"hidden_act": "gelu"}, overwrite=True)
    assert report.config["hidden_act"] == "gelu"
    assert "hidden_act" not in report.assumed


def test_an_alberts_depth_is_asked_for(publish, out):
    source = publish("albert", files={"albert_config.json": None})
    with pytest.raises(cc.CheckpointError, match="--config num_hidden_layers=N"):
        cc.export(source, out, config={"num_attention_heads": 2})
