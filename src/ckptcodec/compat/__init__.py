"""Stand-ins for the checkpoint readers in ``tf.train``.

``from ckptcodec import compat as tf`` is enough for a script that calls
``tf.train.list_variables`` and the like. They take every path that ``ckptcodec.open`` takes,
and raise ckptcodec's errors.
"""

from types import SimpleNamespace

from ckptcodec.compat.dtypes import DType as DType  # pickles look for these two here
from ckptcodec.compat.readers import CheckpointReader as CheckpointReader
from ckptcodec.compat.readers import (
    NewCheckpointReader,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
)

__all__ = [
    "NewCheckpointReader",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "train",
]


#: So that this module can stand where a script has ``tf``.
train = SimpleNamespace(
    NewCheckpointReader=NewCheckpointReader,
    latest_checkpoint=latest_checkpoint,
    list_variables=list_variables,
    load_checkpoint=load_checkpoint,
    load_variable=load_variable,
)
