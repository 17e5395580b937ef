"""Prints docs/supported.md from the code's own tables: `python -m scripts.list_supported`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from ckptcodec.model import (
    keras_call,
    keras_functions,
    keras_layers,
    keras_network,
    tensorflow_ops,
    tracing,
)
from ckptcodec.porting.pytorch.program import TYPES

PAGE = """# Supported ops and layers

[`export`](exporting-models.md) takes the ops and layers on this page, and refuses any other.
[`describe`](describing.md) lists any op or layer. This page is printed from the code's own tables by
`python -m scripts.list_supported`.

## TensorFlow's ops

These are for `--to torch`, from a `.meta` file, a SavedModel or a frozen graph. Only the ops that the chosen outputs
need count, so an optimizer's ops do not matter.

{ops}

A queue's or an iterator's output becomes an input of the module. The supported types are:

{types}

These uses of a listed op are refused:

- an axis, a permutation or a slice's step that is only known when the model runs;
- a stride or a dilation along the batch or the channels;
- a convolution, a pooling or a mean of an integer tensor, and a transposed product of complex tensors;
- `ExtractImagePatches` of an image whose size is not known;
- a `Squeeze` without axes, of a tensor whose sizes are not known;
- a `TensorArray` that grows, and a loop in which a tensor changes its shape;
- a variable that each call of the model changes, as a stateful LSTM's does.

## Keras's layers

These are for `--to torch` from a Keras file, and for any export to Keras 3. The names that Keras 1 used for them, such
as `Convolution2D` and `Merge`, are supported too.

{layers}

Sequential and Functional models may be nested. An `RNN` is supported if its cell is an `LSTMCell`, a `GRUCell` or a
`SimpleRNNCell`. The activations are:

{activations}

A `TensorFlowOpLayer` may hold any op above. A `TFOpLambda`, or a function of `keras.ops`, may be one of:

{functions}

A layer is refused if it has a setting that ckptcodec does not know, unless that setting is `None` or `False`. These
known settings are refused too:

- `stateful=True`, `renorm=True`, and a sparse or ragged input;
- a noise layer that was called with `training=True`, and a `CenterCrop` that is larger than its input;
- a `BatchNormalization` or a `Softmax` over several axes, and a `GroupNormalization` of any axis but the last;
- a `MultiHeadAttention` over any axis but axis 1, and `score_mode="concat"`;
- a mask that reaches a `Softmax`, an `Attention` or a `GroupNormalization`;
- a mask that reaches a `MultiHeadAttention` of Keras 3, or of a Keras before 2.10;
- in a file of Keras 3, `output_padding` and a `Resizing` of integers, on which its versions or back ends disagree;
- Theano's `same` padding with a stride or an even kernel;
- bilinear upsampling in a file of `2.2.4-tf`, which does not tell whether TF1's or TF2's resizing was used.

## What Keras 3 cannot compute alike

An export to Keras 3 also refuses the following. `--to torch` takes all of them.

- Bicubic resizing, and the bilinear resizing of Keras on TF1.
- An `output_padding` that changes the output's shape.
- A `BatchNormalization` or a `Dropout` that was called with `training=True`.
- A mask in a `MultiHeadAttention`, a `Multiply`, a `Maximum` or a `Minimum`; and a `Concatenate` of different masks.
- A mask that comes from outside a nested model, or leaves one, where Keras 3 does not pass it on.
- Keras 2's `hard_sigmoid` as the `activation` of an LSTM. As its `recurrent_activation`, which was the default, it is
  supported.
- A function that needs a size which is only known when the model runs. A reshape may have one such size.
"""


def _listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(set(names))), 120)


def page() -> str:
    return PAGE.format(
        ops=_listed([*tensorflow_ops.ROWS, *tracing.STRUCTURE]),
        types=_listed(TYPES),
        layers=_listed([*keras_layers.ROWS, *keras_network.WRAPPERS]),
        activations=_listed(keras_call.KERAS_ACTIVATIONS),
        functions=_listed(keras_functions.FUNCTIONS),
    )


if __name__ == "__main__":
    print(page(), end="")
