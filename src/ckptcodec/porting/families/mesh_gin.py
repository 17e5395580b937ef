"""Mesh TensorFlow's gin settings: which have a counterpart in transformers, and which are refused.

Every parameter of a configurable that builds the model is listed here, and any other parameter of
such a configurable is refused. The remaining configurables are for data and training. They can
reach the model only through a listed parameter, such as ``make_layer_stack.layers``.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.porting.families.settings import Config

_STACKS = ("encoder", "decoder")

#: transformers' setting, by the binding.
_COUNTERPARTS = {
    "Unitransformer.d_model": "d_model",
    "DenseReluDense.hidden_size": "d_ff",
    "DenseReluDense.activation": "feed_forward_proj",
    "Unitransformer.shared_embedding_and_softmax_weights": "tie_word_embeddings",
    "SelfAttention.key_value_size": "d_kv",
    "EncDecAttention.key_value_size": "d_kv",
    "SelfAttention.num_heads": "num_heads",
    "EncDecAttention.num_heads": "num_heads",
    "SelfAttention.relative_attention_num_buckets": "relative_attention_num_buckets",
    "LayerStack.norm_epsilon": "layer_norm_epsilon",
    "sublayer_rms_norm.epsilon": "layer_norm_epsilon",
    "make_layer_stack.num_layers": "num_layers",
}
#: The macros that Mesh TensorFlow's own defaults bind. They have transformers' names.
_MACROS = ("d_model", "d_ff", "d_kv", "num_heads", "num_layers", "dropout_rate")
#: What a stack has if only the other stack has a binding. No shape would show the difference.
_DEFAULTS = {"feed_forward_proj": "relu", "layer_norm_epsilon": 1e-6}

_OF_ATTENTION: dict[str, tuple[Any, ...]] = {
    "attention_func": (None,),
    "attention_kwargs": (None, {}),
    "combine_dims": (True,),
    "fold_scaling_into_initializer": (True,),
    "keep_query_heads_dims": (False,),
    "num_memory_heads": (0,),
    "shared_kv": (False,),
    "use_hyperprompt": (False,),
}
#: The values with which the model is transformers' T5, after ``_essence``.
_FIXED: dict[str, tuple[Any, ...]] = {
    **{f"SelfAttention.{name}": values for name, values in _OF_ATTENTION.items()},
    **{f"EncDecAttention.{name}": values for name, values in _OF_ATTENTION.items()},
    "SelfAttention.relative_attention_type": ("bias_shared", "bias"),  # shapes tell these apart
    "EncDecAttention.relative_attention_type": (None,),
    "DenseReluDense.use_bias": (False,),
    "LayerStack.sublayers_initial": (None, []),
    "LayerStack.sublayers_per_layer": (
        None,
        ["@sublayer_rms_norm", "@sublayer_call_layer", "@sublayer_residual"],
    ),
    "LayerStack.sublayers_final": (None, ["@sublayer_rms_norm"]),
    "make_layer_stack.block_scope": (True,),
    "make_layer_stack.layer_stack_cls": ("@LayerStack",),
    "encoder/make_layer_stack.layers": (["@SelfAttention", "@DenseReluDense"],),
    "decoder/make_layer_stack.layers": (["@SelfAttention", "@EncDecAttention", "@DenseReluDense"],),
    "Unitransformer.ensemble": (None,),
    "Unitransformer.input_full_attention": (False,),
    "Unitransformer.positional_embedding": (False,),
    "Unitransformer.sinusoid_positional_embedding": (False,),
    "Bitransformer.shared_embedding": (True,),
    "make_bitransformer.bitransformer_cls": ("@Bitransformer",),
    "VocabEmbedding.scale_variable_like_classifier_weights": (False,),
    "get_vocab_embedding_cls.cls": ("@VocabEmbedding",),
    "enc_dec_attention.attention_fn": ("@attention",),
    "shift_targets.bos_id": (0,),
    "shift_targets.eos_id": (1,),
    "unit_scaling_convention.value": (False,),
}
#: The other parameters of those configurables: of training, of names, or never read.
_IDLE = re.compile(
    r"\w+\.(?:\w*dropout_rate|z_loss(?:_coeff)?|name|layout|mesh_shape|hyperprompt_\w+)"
    r"|Unitransformer\.(?:label_smoothing|loss_\w+|max_length|vocab_divisor|autoregressive)"
    r"|\w+\.(?:input|output)_vocab_size|make_bitransformer\.(?:en|de)coder_name"
    r"|LayerStack\.recompute_grads|EncDecAttention\.relative_attention_num_buckets"
    r"|(?:VarianceScalingInitializer|sublayer_annealed_dropout|\w*clip_activation_gradient)\.\w+"
)
_OF_THE_MODEL = {name.rpartition("/")[2].partition(".")[0] for name in (*_FIXED, *_COUNTERPARTS)}
#: At inference, these sublayers leave the value of every token as it is.
_IDLE_SUBLAYER = re.compile(r"@sublayer_(?:\w*dropout|mask_padding|clip_activation_gradient)")
_IDLE_ARGUMENTS = ("dropout_rate", "dropout_broadcast_dims", "float32_logits", "z_loss_coeff")

# Mesh TensorFlow's gelu is the approximation by tanh, as is transformers' "gated-gelu".
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu_new", "swish": "silu"}
_ACTIVATIONS |= {name: name for name in ("tanh", "sigmoid", "linear")}

_TOKEN = re.compile(
    r"""(?P<text>'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")|(?P<skip>#[^\n]*|\\\r?\n)"""
    r"|(?P<reference>[@%][\w./]+)(?:\(\))?|[\w./]+|.",
    re.DOTALL,
)
_BINDING = re.compile(r"\s*([\w./]+)\s*=(.*)", re.DOTALL)
_MODULES = re.compile(r"(?:\w+\.)+(?=\w+\.\w+$)")  # of a.b.Class.parameter
_MAX_MACRO_DEPTH = 8


def parse(content: str) -> dict[str, Any]:
    """The value of each binding, and of each macro under "%name". Nothing is evaluated.

    A reference such as ``@a.b.Class()`` becomes the text "@Class".
    """
    found, block = {}, ""
    for statement in _statements(content):
        words = statement.split()
        block = block if statement[0].isspace() else ""
        if binding := _BINDING.fullmatch(statement):
            name = _MODULES.sub("", block + binding[1])
            found[name if "." in name else f"%{name}"] = _literal(binding[2].strip())
        elif len(words) == 1 and words[0].endswith(":"):
            block = f"{words[0][:-1]}."
        elif words[0] == "include":
            raise UnsupportedError(
                "this includes other gin files, whose settings are not known",
                advice="give the run's operative_config.gin, which has them all",
            )
        elif words[0] not in ("import", "from"):
            raise InvalidArgumentError(f"this is not a gin statement: {statement.strip()!r:.100}")
    return {name: _expanded(value, found) for name, value in found.items()}


def translate(settings: Mapping[str, Any]) -> Config:
    """transformers' settings for gin's bindings and macros. Any other key stays as it is."""
    found = {name: settings[f"%{name}"] for name in _MACROS if f"%{name}" in settings}
    bindings = {
        _MODULES.sub("", name): value
        for name, value in settings.items()
        if "." in name and not name.startswith("%")
    }
    encoder, decoder = (_of_stack(bindings, stack) for stack in _STACKS)
    encoder.pop("tie_word_embeddings", None)  # it has no output layer
    if "num_layers" in decoder:
        decoder["num_decoder_layers"] = decoder.pop("num_layers")
    for key in sorted(encoder.keys() | decoder.keys()):
        default = _DEFAULTS.get(key, (encoder | decoder)[key])
        _require_one(key, encoder.get(key, default), decoder.get(key, default))
    others = {name: value for name, value in settings.items() if not re.search("[.%]", name)}
    return found | encoder | decoder | _of_vocabulary(settings) | others


def _of_stack(bindings: Mapping[str, Any], stack: str) -> Config:
    """A binding in the stack's scope comes before the same binding without a scope."""
    in_force = {}
    for name in sorted(bindings, key=lambda name: name.count("/")):
        *scopes, binding = name.split("/")
        if stack in scopes or not set(scopes) & set(_STACKS):
            in_force[binding] = name, bindings[name], stack in scopes
    if in_force.get("LayerStack.norm_epsilon", (None, None))[1] is not None:
        in_force.pop("sublayer_rms_norm.epsilon", None)  # the stack's own comes before it

    found: Config = {}
    for binding, (name, value, is_scoped) in in_force.items():
        allowed = _FIXED.get(binding) or _FIXED.get(f"{stack}/{binding}")
        if binding == "run.model_type":
            allowed = ("bitransformer",)
        if key := _COUNTERPARTS.get(binding):
            if value is not None:
                value = _feed_forward(value) if key == "feed_forward_proj" else value
                _require_one(key, found.setdefault(key, value), value)
        elif allowed:
            if _essence(value) not in allowed:
                raise UnsupportedError(f"transformers has no T5 with {name} = {value!r:.200}")
        elif (is_scoped or binding.split(".")[0] in _OF_THE_MODEL) and not _IDLE.fullmatch(binding):
            raise UnsupportedError(
                f"{name} is not a known setting of T5, and may change what the model computes",
                advice="if it does not, remove it from the file",
            )
    return found


def _of_vocabulary(settings: Mapping[str, Any]) -> Config:
    """A run names its vocabulary, or only the task that has it."""
    bindings = [(_MODULES.sub("", name.rpartition("/")[2]), v) for name, v in settings.items()]
    classes = {name.partition(".")[0] for name, _ in bindings if "Vocabulary." in name}
    is_bytes = classes == {"ByteVocabulary"} or any(
        (name.endswith(".vocabulary") and "@ByteVocabulary" in str(value))
        or (name.endswith(".mixture_or_task_name") and str(value).startswith("byt5"))
        for name, value in bindings
    )
    found: Config = {"tokenizer_class": "ByT5Tokenizer"} if is_bytes else {}
    wanted = f"{'Byte' if is_bytes else 'SentencePiece'}Vocabulary.extra_ids"
    for name, value in bindings:
        if name == wanted and value is not None:
            _require_one("extra_ids", found.setdefault("extra_ids", value), value)
    return found


def _require_one(key: str, first: object, second: object) -> None:
    if first != second:
        raise UnsupportedError(f"transformers has one {key}, but this has {first} and {second}")


def _essence(value: Any) -> Any:
    """A list of sublayers, or attention's arguments, less what has no effect at inference."""
    if isinstance(value, list | tuple):
        kept = (str(each) for each in value if not _IDLE_SUBLAYER.fullmatch(str(each)))
        return [re.sub("legacy_(final_)?", "", each) for each in kept]
    if isinstance(value, dict):
        return {k: v for k, v in value.items() if k not in _IDLE_ARGUMENTS and v is not None}
    return value


def _feed_forward(activation: object) -> str:
    match activation:
        case str(name) | [str(name)] if name in _ACTIVATIONS:
            return _ACTIVATIONS[name]
        case [str(name), "linear"] if name in _ACTIVATIONS:
            return f"gated-{'gelu' if name == 'gelu' else _ACTIVATIONS[name]}"
    raise UnsupportedError(f"transformers has no T5 with the activation {activation!r}")


def _statements(content: str) -> Iterator[str]:
    """Each on one line, without comments, and with its references quoted."""
    parts: list[str] = []
    depth = 0
    for token in _TOKEN.finditer(f"{content}\n"):
        if reference := token["reference"]:
            last = re.split("[./]", reference[1:])[-1]
            parts.append(repr(reference if reference[0] == "%" else f"@{last}"))
        elif token[0] == "\n" and depth <= 0:
            if (statement := "".join(parts)).strip():
                yield statement
            parts, depth = [], 0
        elif not token["skip"]:
            depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
            parts.append(token[0])
    if depth:
        raise InvalidArgumentError(f"a bracket is never closed in {''.join(parts)!r:.100}")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text  # which is refused if the model depends on it


def _expanded(value: Any, macros: Mapping[str, Any]) -> Any:
    """With each macro's value in its place, also among the items of a list."""

    def behind(each: Any) -> Any:
        for _ in range(_MAX_MACRO_DEPTH):  # a macro may stand for another, or for itself
            each = macros.get(each, each) if isinstance(each, str) and each[:1] == "%" else each
        return each

    value = behind(value)
    return list(map(behind, value)) if isinstance(value, list | tuple) else value
