"""Writing an export's folder, which appears whole or not at all."""

from __future__ import annotations

from collections.abc import Mapping

from ckptcodec.engine import guard
from ckptcodec.engine.progress import Progress
from ckptcodec.engine.target import choose_target
from ckptcodec.storage.local import file_set
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.output import write

WEIGHTS = "model.safetensors"


def write_folder(
    folder: StorePath,
    weights: Mapping[str, LazyTensor],
    files: Mapping[str, bytes],
    source: TensorSet,
    progress: Progress | None,
) -> list[str]:
    """Returns the names of all its files, sorted."""
    guard.require_files_in(folder, [WEIGHTS, *files], source.all_files)
    with file_set.staged(folder.key) as new:
        file = choose_target(local_path(new) / WEIGHTS, None)
        write(file.with_metadata({"format": "pt"}), weights, progress)
        for name, content in files.items():
            (local_path(new) / name).write(content)
    return sorted([WEIGHTS, *files])
