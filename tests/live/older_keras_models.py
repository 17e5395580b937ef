"""Run under transformers 4, which has its models for Keras too.

The argument is a folder. Each of ARCHITECTURES is saved in it with random weights, as
NAME/tf_model.h5, and its outputs in TensorFlow as NAME.npz.
"""

import sys
from pathlib import Path

import numpy as np

ARCHITECTURES = (
    *("BertModel", "BertForPreTraining", "BertForTokenClassification"),
    *("AlbertForPreTraining", "AlbertForQuestionAnswering"),
    *("ElectraForPreTraining", "ElectraForMaskedLM", "ElectraForSequenceClassification"),
    *("GPT2LMHeadModel", "T5ForConditionalGeneration", "T5Model"),
)
_BERT = {"hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 2, "num_attention_heads": 2}
_T5 = {"d_model": 8, "d_kv": 3, "d_ff": 6, "num_layers": 2, "num_heads": 2}
_SETTINGS = {
    "Bert": _BERT,
    "Albert": _BERT | {"embedding_size": 4},
    "Electra": _BERT | {"embedding_size": 4},
    "GPT2": {"n_embd": 8, "n_head": 2, "n_layer": 2},
    "T5For": _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "T5Model": _T5,
}


def save(architecture, root):
    import tensorflow as tf
    import transformers

    model_class = getattr(transformers, f"TF{architecture}")
    settings = next(each for start, each in _SETTINGS.items() if architecture.startswith(start))
    model = model_class(model_class.config_class(vocab_size=9, **settings))
    ids = tf.constant([[2, 5, 6, 7, 8, 3]])
    more = {"decoder_input_ids": ids[:, :4]} if model.config.is_encoder_decoder else {}
    model(ids, **more)
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.normal(0, 0.5, weight.shape))
    model.save_pretrained(root / architecture)
    outputs = {name: value for name, value in model(ids, **more).items() if tf.is_tensor(value)}
    np.savez(root / f"{architecture}.npz", **outputs)


if __name__ == "__main__":
    for name in ARCHITECTURES:
        save(name, Path(sys.argv[1]))
