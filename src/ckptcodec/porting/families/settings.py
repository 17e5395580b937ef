"""The kinds of value that a setting may have, and the settings that every family shares.

A family lists its settings by these kinds. transformers 5 checks the types in config.json as it
loads, so each kind allows only what transformers accepts.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

#: Settings, by the keys of transformers' config.json.
Config: TypeAlias = dict[str, Any]


class Kind(NamedTuple):
    fits: Callable[[Any], bool]
    #: Ends the sentence "it has to be".
    wanted: str


def one_of(*values: object) -> Kind:
    def fits(given: Any) -> bool:
        return any(type(given) is type(value) and given == value for value in values)

    words = [value if isinstance(value, str) else json.dumps(value) for value in values]
    return Kind(fits, " or ".join(words) if len(words) < 3 else f"one of {', '.join(words)}")


def optional(kind: Kind) -> Kind:
    return Kind(lambda value: value is None or kind.fits(value), kind.wanted)


def _is_label_table(value: Any) -> bool:
    return (
        isinstance(value, Mapping)
        and bool(value)
        and {str(key) for key in value} == {str(number) for number in range(len(value))}
        and all(isinstance(label, str) for label in value.values())
    )


#: The names that transformers has for activations without weights.
ACTIVATIONS = (
    *("gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_python", "gelu_fast", "gelu_accurate"),
    *("gelu_10", "quick_gelu", "relu", "relu2", "relu6", "leaky_relu", "silu", "swish", "mish"),
    *("hardswish", "laplace", "sigmoid", "tanh", "linear"),
)

FLAG = one_of(True, False)
TEXT = Kind(lambda value: isinstance(value, str), "text")
SIZE = Kind(lambda value: type(value) is int and value > 0, "a whole number above 0")
COUNT = Kind(lambda value: type(value) is int and value >= 0, "a whole number")
RATE = Kind(lambda value: type(value) in (int, float) and 0 <= value <= 1, "a number from 0 to 1")
#: transformers wants a float for these two, so a whole number is converted.
SMALL_FLOAT = Kind(RATE.fits, "a number between 0 and 1")
FLOAT = Kind(lambda value: type(value) in (int, float) and 0 <= value < math.inf, "a number")
ACTIVATION = one_of(*ACTIVATIONS)
TABLE = Kind(lambda value: isinstance(value, Mapping), "a JSON object")

COMMON: Mapping[str, Kind] = {
    "architectures": Kind(
        lambda value: isinstance(value, list) and len(value) == 1, 'such as ["BertModel"]'
    ),
    "model_type": TEXT,
    "dtype": one_of("float32", "float16", "bfloat16", "float64"),
    "vocab_size": SIZE,
    "num_labels": SIZE,
    "id2label": Kind(_is_label_table, 'such as {"0": "negative", "1": "positive"}'),
    "label2id": Kind(
        lambda value: TABLE.fits(value) and set(map(type, value.values())) in ({int}, {str}),
        'such as {"negative": 0, "positive": 1}',
    ),
    "problem_type": optional(
        one_of("regression", "single_label_classification", "multi_label_classification")
    ),
    "finetuning_task": optional(TEXT),
    "task_specific_params": optional(TABLE),
    "chunk_size_feed_forward": COUNT,
    "is_encoder_decoder": one_of(False),
    # The checkpoint has no weights for the other value of these two.
    "tie_word_embeddings": one_of(True),
    "add_cross_attention": one_of(False),
    "pruned_heads": Kind(lambda value: value == {}, "{}"),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), optional(COUNT)),
    **dict.fromkeys(("sep_token_id", "decoder_start_token_id"), optional(COUNT)),
    **dict.fromkeys(("use_cache", "is_decoder", "return_dict"), FLAG),
    **dict.fromkeys(("output_hidden_states", "output_attentions"), FLAG),
}

#: The settings that go into tokenizer_config.json. ``tokenizer_size`` only confirms a size.
OF_TOKENIZERS: Mapping[str, Kind] = {
    "tokenizer_class": optional(TEXT),
    "tokenizer_size": SIZE,
    "model_max_length": SIZE,
}

#: Keys that published config.json files have, and that no model computes with.
IDLE = frozenset(
    (
        *("_name_or_path", "_num_labels", "_attn_implementation_autoset", "transformers_version"),
        *("gradient_checkpointing", "output_past", "torchscript", "use_bfloat16", "xla_device"),
        "sbert_ce_default_activation_function",
        *("tf_legacy_loss", "tie_encoder_decoder", "cross_attention_hidden_size", "prefix"),
        # For generate(), which transformers 5 no longer reads from there.
        *("max_length", "min_length", "do_sample", "early_stopping", "num_beams", "temperature"),
        *("top_k", "top_p", "typical_p", "repetition_penalty", "length_penalty", "bad_words_ids"),
        *("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "num_return_sequences"),
        *("num_beam_groups", "diversity_penalty", "output_scores", "return_dict_in_generate"),
        *("forced_bos_token_id", "forced_eos_token_id", "remove_invalid_values", "eos_token_ids"),
        *("exponential_decay_length_penalty", "suppress_tokens", "begin_suppress_tokens"),
    )
)
