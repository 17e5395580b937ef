"""Turning a TensorFlow model into one for transformers, PyTorch or Keras 3: which, and how."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ckptcodec.engine import guard
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.model.reading import Choice, has_model
from ckptcodec.porting.config import Settings
from ckptcodec.porting.export_report import ExportReport
from ckptcodec.storage.address import StorageOptions
from ckptcodec.storage.paths import AnyPath, resolve
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.tools.inputs import Tensors, opened
from ckptcodec.variables.table import Globs

TARGETS = ("transformers", "torch", "keras")
_OF_KERAS = ".keras"


def export(
    source: Tensors,
    folder: AnyPath,
    family: str | None = None,
    config: Settings | list[Settings] | None = None,
    *,
    to: str | None = None,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    feeds: Mapping[str, Any] | None = None,
    tokenizer: AnyPath | None = None,
    exclude: Globs = None,
    ema: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    storage_options: StorageOptions = None,
) -> ExportReport:
    """Write the model for PyTorch, for Keras 3 or for transformers.

    Without ``to``, a target that ends in .keras is for Keras; a BERT, ALBERT, ELECTRA, GPT-2 or T5
    is for transformers; and any other model is for PyTorch. docs/exporting-models.md has the rest.
    """
    target, choice = resolve(folder, storage_options), Choice.of(signature, inputs, outputs, feeds)
    if to not in (None, *TARGETS):
        raise InvalidArgumentError(f"there is no target {to!r}; choose from {', '.join(TARGETS)}")
    if not target.store.is_local:
        message = "export writes to a local folder, since no other can appear all at once"
        raise UnsupportedError(message, file=str(target))
    is_for_a_family = bool(family or config or tokenizer)
    with opened(source, storage_options) as given:
        to = to or _target_for(given, target, choice, is_for_a_family=is_for_a_family)
        if is_for_a_family and to != "transformers":
            raise InvalidArgumentError("--family, --config and --tokenizer are for transformers")
        if choice and to != "torch":
            raise InvalidArgumentError(
                "--signature, --input, --output and --feed are for --to torch"
            )
        if to == "keras":
            from ckptcodec.porting.keras3.export import to_keras

            if not target.name.endswith(_OF_KERAS):
                message = f"Keras loads a model only if its name ends in {_OF_KERAS}"
                raise InvalidArgumentError(message, file=str(target))
            return to_keras(given, target, exclude, ema=ema, overwrite=overwrite)
        guard.require_new_folder(target, overwrite)
        if to == "torch":
            from ckptcodec.porting.pytorch.export import to_torch

            return to_torch(given, target, choice, exclude, ema=ema, progress=progress)
        from ckptcodec.porting.transformers_export import to_transformers

        return to_transformers(
            given,
            target,
            family,
            config,
            tokenizer=tokenizer,
            exclude=exclude,
            ema=ema,
            progress=progress,
            storage_options=storage_options,
        )


def _target_for(
    source: TensorSet, target: StorePath, choice: Choice, *, is_for_a_family: bool
) -> str:
    """Weights without a model can only be for transformers, which then says what it lacks."""
    if target.name.endswith(_OF_KERAS):
        return "keras"
    if is_for_a_family or choice:
        return "transformers" if is_for_a_family else "torch"
    from ckptcodec.porting.transformers_export import is_of_a_family

    return "transformers" if is_of_a_family(source) or not has_model(source) else "torch"
