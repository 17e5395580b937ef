"""Making a new checkpoint the one that ``tf.train.latest_checkpoint`` finds in its folder."""

from __future__ import annotations

from ckptcodec.discovery import state_file
from ckptcodec.engine import guard
from ckptcodec.engine.target import Target, is_utf8
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.formats import shard_names


def require_can_name(target: Target) -> None:
    path = target.path.with_name(state_file.NAME)
    if not target.format.tf_can_restore:
        message = (
            f'TensorFlow cannot restore format "{target.format.name}", so it has no state file'
        )
        raise InvalidArgumentError(message)
    if path in target.files or not is_utf8(target.path.name):
        message = "a state file cannot name this; give the checkpoint another name"
        raise InvalidArgumentError(message, file=str(target.path))
    guard.require_state_file(path)


def name_as_latest(target: Target) -> None:
    """It does not join a list that is there, since TensorFlow deletes from that in time."""
    path, name = target.path.with_name(state_file.NAME), target.path.name
    state = state_file.read(path)
    is_set = target.shards > 1 and not target.format.has_index
    state.latest = shard_names.pattern(name, target.shards) if is_set else name
    state.managed = state.managed or {state.latest: 0.0}
    state_file.write(path, state)
