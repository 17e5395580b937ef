"""Checkpoints under the names that the authors of each family gave their variables.

The live tests hold these names against the loaders of transformers 4.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

import numpy as np

Shapes = dict[str, tuple[int, ...]]

TINY_BERT = {
    "vocab_size": 9,
    "hidden_size": 8,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 10,
    "type_vocab_size": 2,
    "hidden_act": "gelu",
}
TINY_ALBERT = TINY_BERT | {"embedding_size": 4, "num_hidden_layers": 4}
TINY_ALBERT |= {"num_hidden_groups": 2, "inner_group_num": 2}
TINY_GPT2 = {"n_vocab": 9, "n_ctx": 10, "n_embd": 8, "n_head": 2, "n_layer": 2}


def transformers_4() -> dict[str, str]:
    """The environment of a process that imports that release, which `make test-tf` installs."""
    return os.environ | {"PYTHONPATH": str(Path(sys.prefix, "transformers4"))}


def bert(config: dict = TINY_BERT, head: str | None = "pretraining") -> Shapes:
    width, inner, words = (config[f"{key}_size"] for key in ("hidden", "intermediate", "vocab"))
    shapes: Shapes = {
        "bert/embeddings/word_embeddings": (words, width),
        "bert/embeddings/position_embeddings": (config["max_position_embeddings"], width),
        "bert/embeddings/token_type_embeddings": (config["type_vocab_size"], width),
    }
    norms, dense = ["bert/embeddings"], {"bert/pooler/dense": (width, width)}
    for layer in (f"bert/encoder/layer_{i}" for i in range(config["num_hidden_layers"])):
        for part in ("self/query", "self/key", "self/value", "output/dense"):
            dense[f"{layer}/attention/{part}"] = (width, width)
        dense[f"{layer}/intermediate/dense"] = (width, inner)
        dense[f"{layer}/output/dense"] = (inner, width)
        norms += [f"{layer}/attention/output", f"{layer}/output"]
    if head == "pretraining":
        norms.append("cls/predictions/transform")
        dense["cls/predictions/transform/dense"] = (width, width)
        shapes["cls/predictions/output_bias"] = (words,)
    if head:
        scope, outputs = {
            "pretraining": ("cls/seq_relationship/", 2),
            "squad": ("cls/squad/", 2),
            "classifier": ("", 3),
        }[head]
        shapes |= {f"{scope}output_weights": (outputs, width), f"{scope}output_bias": (outputs,)}
    for name, shape in dense.items():
        shapes |= {f"{name}/kernel": shape, f"{name}/bias": shape[1:]}
    return shapes | {f"{n}/LayerNorm/{part}": (width,) for n in norms for part in ("gamma", "beta")}


def _dense(layers: dict[str, tuple[int, int]]) -> Shapes:
    kernels: Shapes = {f"{name}/kernel": shape for name, shape in layers.items()}
    return kernels | {f"{name}/bias": shape[1:] for name, shape in layers.items()}


def _norms(width: int, *names: str) -> Shapes:
    return {f"{name}/{part}": (width,) for name in names for part in ("gamma", "beta")}


def _narrow_embeddings(scope: str, width: int) -> Shapes:
    found = {n: (*s[:-1], width) for n, s in bert().items() if n.startswith("bert/embeddings/")}
    return {name.replace("bert/", scope): shape for name, shape in found.items()}


def albert(config: dict = TINY_ALBERT, head: str | None = "pretraining") -> Shapes:
    width, inner, narrow = (config[f"{k}_size"] for k in ("hidden", "intermediate", "embedding"))
    shapes = {n: s for n, s in bert(config, head).items() if not n.startswith("bert/encoder")}
    shapes |= _narrow_embeddings("bert/", narrow)
    if narrow != width:
        shapes |= _dense({"bert/encoder/embedding_hidden_mapping_in": (narrow, width)})
    if head == "pretraining":
        shapes |= _dense({"cls/predictions/transform/dense": (width, narrow)})
        shapes |= _norms(narrow, "cls/predictions/transform/LayerNorm")
    for group, number in np.ndindex(config["num_hidden_groups"], config["inner_group_num"]):
        layer = f"bert/encoder/transformer/group_{group}/inner_group_{number}"
        for part in ("self/query", "self/key", "self/value", "output/dense"):
            shapes |= _dense({f"{layer}/attention_1/{part}": (width, width)})
        shapes |= _dense({f"{layer}/ffn_1/intermediate/dense": (width, inner)})
        shapes |= _dense({f"{layer}/ffn_1/intermediate/output/dense": (inner, width)})
        shapes |= _norms(width, f"{layer}/LayerNorm", f"{layer}/LayerNorm_1")
    return shapes


def electra() -> Shapes:
    """After pre-training: a discriminator, and a generator that is narrower and has one layer."""
    shapes = _narrow_embeddings("electra/", 4)
    generator = TINY_BERT | {"hidden_size": 6, "num_hidden_layers": 1}
    for scope, config in (("electra/", TINY_BERT), ("generator/", generator)):
        layers = {n: s for n, s in bert(config).items() if n.startswith("bert/encoder")}
        shapes |= {name.replace("bert/", scope): shape for name, shape in layers.items()}
        shapes |= _dense({f"{scope}embeddings_project": (4, config["hidden_size"])})
    shapes |= _dense({"discriminator_predictions/dense": (8, 8)})
    shapes |= _dense({"discriminator_predictions/dense_1": (8, 1)})
    shapes |= _dense({"generator_predictions/dense": (6, 4)})
    shapes |= _norms(4, "generator_predictions/LayerNorm")
    return shapes | {"generator_predictions/output_bias": (9,)}


def gpt2(config: dict = TINY_GPT2) -> Shapes:
    width = config["n_embd"]
    shapes: Shapes = {
        "model/wte": (config["n_vocab"], width),
        "model/wpe": (config["n_ctx"], width),
    }
    norms = ["model/ln_f"]
    widths = {
        "attn/c_attn": (1, 3),
        "attn/c_proj": (1, 1),
        "mlp/c_fc": (1, 4),
        "mlp/c_proj": (4, 1),
    }
    for block in (f"model/h{i}" for i in range(config["n_layer"])):
        norms += [f"{block}/ln_1", f"{block}/ln_2"]
        for name, (inputs, outputs) in widths.items():
            shapes[f"{block}/{name}/w"] = (1, inputs * width, outputs * width)
            shapes[f"{block}/{name}/b"] = (outputs * width,)
    return shapes | {f"{name}/{part}": (width,) for name in norms for part in "gb"}


def t5(*, is_gated: bool, norm: str) -> Shapes:
    """Of width 8, with two heads of 3, two blocks in the encoder and one in the decoder."""
    attention = dict.fromkeys("qkv", (8, 6)) | {"o": (6, 8)}
    inputs = ("wi_0/kernel", "wi_1/kernel") if is_gated else ("wi/kernel",)
    dense = dict.fromkeys(inputs, (8, 12)) | {"wo/kernel": (12, 8)}
    shapes: Shapes = {"shared/embedding": (9, 8)}
    if is_gated:
        shapes["decoder/logits/kernel"] = (8, 9)
    for stack, blocks, kinds in (
        ("encoder", 2, ["SelfAttention", "DenseReluDense"]),
        ("decoder", 1, ["SelfAttention", "EncDecAttention", "DenseReluDense"]),
    ):
        shapes[f"{stack}/{'final_' if norm == 'layer_norm' else ''}{norm}/scale"] = (8,)
        shapes[f"{stack}/block_000/layer_000/SelfAttention/relative_attention_bias"] = (2, 32)
        for block in range(blocks):
            for number, kind in enumerate(kinds):
                layer = f"{stack}/block_{block:03}/layer_{number:03}"
                parts = dense if kind == "DenseReluDense" else attention
                shapes |= {f"{layer}/{kind}/{part}": shape for part, shape in parts.items()}
                shapes[f"{layer}/{norm}/scale"] = (8,)
    return shapes


def t5_gin(*, is_gated: bool) -> str:
    lines = ["d_ff = 12", "num_layers = 2", "decoder/make_layer_stack.num_layers = 1"]
    for stack in ("encoder", "decoder"):
        activation = ["gelu", "linear"] if is_gated else "relu"
        lines += [
            f"# Parameters for {stack}/DenseReluDense:",
            f"{stack}/DenseReluDense.activation = \\\n    {activation!r}",
            f"{stack}/DenseReluDense.hidden_size = %d_ff",
            f"{stack}/SelfAttention.num_heads = 2",
            f"{stack}/LayerStack.sublayers_initial = [@transformer.sublayer_dropout]",
        ]
    return "\n".join([*lines, "encoder/make_layer_stack.num_layers = %num_layers\n"])


def sentencepiece(
    pieces: list[str], *, unknown: int = 2, trainer: bytes = b"", normalizer: bytes = b""
) -> bytes:
    """A model file with only these pieces, each under 100 bytes, and two messages of settings."""

    def field(number: int, value: bytes) -> bytes:
        return bytes([number << 3 | 2, len(value)]) + value

    types = {unknown: b"\x18\x02"}
    each = (field(1, text.encode()) + types.get(i, b"") for i, text in enumerate(pieces))
    return b"".join(field(1, piece) for piece in each) + field(2, trainer) + field(3, normalizer)


def values(shapes: Shapes) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def tiny(kind: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The tensors and the files beside them, for one of TINY or of RELATIVES."""
    family, _, variant = kind.partition("-")
    if family in ("bert", "albert", "electra"):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", "world", "##s", "!"]
        config, shapes = {
            "bert": (TINY_BERT, bert(head=variant or None)),
            "albert": (TINY_ALBERT, albert(head=variant or None)),
            "electra": ({"num_attention_heads": 2, "hidden_act": "gelu"}, electra()),
        }[family]
        files = {f"{family}_config.json": json.dumps(config), "vocab.txt": "\n".join(tokens) + "\n"}
        return values(shapes), files
    if family == "gpt2":
        tokens = ["a", "b", "ab", "\u0120", "\u0120a", "\u0120ab", "c", "d", "<|endoftext|>"]
        return values(gpt2()), {
            "hparams.json": json.dumps(TINY_GPT2),
            "encoder.json": json.dumps({token: i for i, token in enumerate(tokens)}),
            "vocab.bpe": "#version: 0.2\n\u0120 a\n\u0120a b\na b\n",
        }
    shapes = t5(is_gated="gated" in variant, norm="rms_norm" if "rms" in variant else "layer_norm")
    return values(shapes), {"operative_config.gin": t5_gin(is_gated="gated" in variant)}


TINY = (
    *("bert", "bert-pretraining", "bert-classifier", "bert-squad", "gpt2"),
    *("t5", "t5-rms", "t5-gated", "t5-gated-rms"),
)
#: The families that have no built-in rules of their own.
RELATIVES = ("albert", "albert-pretraining", "albert-classifier", "electra")
