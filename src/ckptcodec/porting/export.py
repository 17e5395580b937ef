"""Writing a checkpoint as a folder that transformers loads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ckptcodec.engine import guard
from ckptcodec.engine.progress import Progress
from ckptcodec.engine.target import choose_target
from ckptcodec.errors import (
    UnsupportedError,
)
from ckptcodec.porting import config as configs
from ckptcodec.porting import families, settings
from ckptcodec.porting.settings import Settings
from ckptcodec.porting.tokenizer import Tokenizer
from ckptcodec.porting.weights import Weights
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.local import folder as folders
from ckptcodec.storage.local.store import local_path
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.tools.output import write
from ckptcodec.variables.table import Globs

_WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class ExportReport:
    path: str
    family: str
    #: What config.json holds.
    config: dict[str, Any]
    #: And tokenizer_config.json; nothing if there is no tokenizer.
    tokenizer_config: dict[str, Any]
    files: list[str]
    #: The new name of each tensor that was written, by its old one.
    written: dict[str, str]
    #: Why each of the others was not: "filtered", "training" or "unused".
    dropped: dict[str, str]
    nbytes: int


def export(
    source: Tensors,
    folder: AnyPath,
    family: str | None = None,
    config: Settings | list[Settings] | None = None,
    *,
    tokenizer: AnyPath | None = None,
    exclude: Globs = None,
    ema: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> ExportReport:
    """Write a BERT, GPT-2 or T5 checkpoint as a folder that transformers loads.

    ``config`` adds to the settings beside the checkpoint. docs/exporting.md has the rest.
    """
    target = resolve(folder, storage_options)
    if not target.store.is_local:
        message = "export writes to a local folder, since no other can appear all at once"
        raise UnsupportedError(message, file=str(target))
    with opened(source, storage_options) as given:
        guard.require_new_folder(target, overwrite)
        chosen = families.choose(given, family)
        sources = settings.resolved(chosen, config, storage_options)
        stated = settings.gather(chosen, given.path, sources)
        vocabulary = Tokenizer(
            chosen,
            None if tokenizer is None else resolve(tokenizer, storage_options),
            [each for each in (given.path, *sources) if isinstance(each, StorePath)],
        )
        weights = Weights(chosen, given, exclude, ema=ema)
        final = configs.configure(chosen, stated, weights.shapes(), vocabulary.files)
        weights.fit(final)
        final.setdefault("dtype", weights.commonest_type())
        of_tokenizer = vocabulary.settings(final)
        files = {"config.json": configs.encode(final)} | vocabulary.contents(of_tokenizer)

        vocabulary.require_no_rival_in(target)
        guard.require_files_in(target, [_WEIGHTS, *files], given.all_files)
        with folders.staged(target.key) as new:
            file = choose_target(local_path(new) / _WEIGHTS, None)
            write(file.with_metadata({"format": "pt"}), weights.tensors, progress)
            for name, content in files.items():
                (local_path(new) / name).write(content)

    return ExportReport(
        path=str(target),
        family=chosen.name,
        config=final,
        tokenizer_config=of_tokenizer,
        files=sorted([_WEIGHTS, *files]),
        written=weights.written,
        dropped=dict(sorted(weights.dropped.items())),
        nbytes=sum(tensor.nbytes for tensor in weights.tensors.values()),
    )
