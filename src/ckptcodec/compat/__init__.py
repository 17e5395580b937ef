"""Stand-ins for the parts of TensorFlow that read checkpoints.

``python -m ckptcodec.compat SCRIPT`` or ``install()`` makes ``import tensorflow`` give them, and
``from ckptcodec import compat as tf`` does for one module. They take every path that
``ckptcodec.open`` takes, and raise errors that are both ours and those of ``tf.errors``.
"""

from typing import Any

from ckptcodec.compat.modules import TENSORFLOW, install
from ckptcodec.compat.readers import CheckpointReader as CheckpointReader
from ckptcodec.compat.readers import (
    NewCheckpointReader,
    get_checkpoint_state,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    load_variable,
)

__all__ = [
    "NewCheckpointReader",
    "get_checkpoint_state",
    "install",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "train",
]

train = TENSORFLOW.train
v1 = TENSORFLOW.compat.v1


def __getattr__(name: str) -> Any:
    """So that this module can stand where a script has ``tf``."""
    return getattr(TENSORFLOW, name)
