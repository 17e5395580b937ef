"""Writing a model as a folder with model.py and model.safetensors."""

from __future__ import annotations

from ckptcodec.core import dtypes, folding
from ckptcodec.core.lazy_numpy import Array
from ckptcodec.engine.progress import Progress
from ckptcodec.errors import InvalidArgumentError, refusal, shell_word, warn
from ckptcodec.model import ops, signatures
from ckptcodec.model.nodes import Value, weights_in
from ckptcodec.model.reading import Choice, Model, read_model
from ckptcodec.porting.export_folder import write_folder
from ckptcodec.porting.export_report import ExportReport
from ckptcodec.porting.model_weights import left_out, weights_to_export
from ckptcodec.porting.pytorch.layers import is_always_on
from ckptcodec.porting.pytorch.module import SOURCE, compile_model
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.derived import Computed
from ckptcodec.tensors.lazy import LazyTensor
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables.table import Globs


class _Converted(Computed):
    """A weight in PyTorch's layout. Only while it is being written is it in memory."""

    def __init__(self, value: Value) -> None:
        self._value, self.dtype, self.shape = value, dtypes.BY_NAME[value.dtype], value.shape

    def _compute(self) -> Array:
        return ops.array_of(self._value)


def to_torch(
    source: TensorSet,
    folder: StorePath,
    choice: Choice,
    exclude: Globs,
    *,
    ema: bool,
    progress: Progress | None,
) -> ExportReport:
    stored = weights_to_export(source, exclude, ema=ema)
    model = read_model(stored, choice)
    _require_one_answer(model, choice, f"{shell_word(model.file)} {shell_word(str(folder))}")
    module = compile_model(model)
    _warn_of_training(model)
    tensors = {name: _lazy(value, stored) for name, value in module.tensors.items()}
    written = {
        key: name
        for name, value in reversed(module.tensors.items())
        for node in weights_in([value])
        if (key := node.attrs["key"]) is not None
    }
    return ExportReport(
        path=str(folder),
        to="torch",
        inputs=list(model.inputs),
        outputs=list(model.outputs),
        files=write_folder(folder, tensors, {SOURCE: module.source.encode()}, source, progress),
        written=dict(sorted(written.items())),
        dropped=left_out(source, written),
        nbytes=sum(each.nbytes for each in tensors.values()),
    )


def _lazy(value: Value, stored: TensorSet) -> LazyTensor:
    """A tensor that is stored as PyTorch wants it, as an embedding table is, is streamed."""
    found = stored.get(value.node.attrs["key"]) if value.op == "Weight" else None
    return found if found is not None and found.shape == value.shape else _Converted(value)


def _require_one_answer(model: Model, choice: Choice, paths: str) -> None:
    """Of several signatures or likely outputs, only the user knows which is meant."""
    given = [f"--input {shell_word(name)}" for name in choice.inputs]
    given += (f"--feed {shell_word(f'{name}={value}')}" for name, value in choice.feeds.items())
    start = " ".join(["ckpt-inspect export", paths, *given])
    if model.graph and model.signature and not (choice.signature or choice.outputs):
        names = signatures.signatures_of(model.graph.message)
        if len(names) > 1 and not signatures.is_default(model.signature):
            commands = [f"{start} --signature {shell_word(name)}" for name in names]
            raise refusal("it has several signatures, so choose one", commands, model.file)
    if model.is_guessed and len(model.outputs) > 1:
        commands = [f"{start} --output {shell_word(name)}" for name in model.outputs]
        summary = (
            "the graph does not mark its output, so choose one or more; the likeliest is first"
        )
        raise refusal(summary, commands, model.file)
    if not model.outputs:
        message, advice = "no output was found", "name a node of its graph with --output"
        if not model.is_guessed:
            message = "this SavedModel has no signature, and not just one trace of __call__"
            advice = "`ckpt-inspect describe` lists its functions"
        raise InvalidArgumentError(message, file=model.file, advice=advice)


def _warn_of_training(model: Model) -> None:
    nodes = model.nodes
    norms = [
        n.name for n in nodes if n.op == "BatchNormalization" and "moving_mean" not in n.weights
    ]
    if norms:
        warn(
            "the graph was built for training, so these normalize by the statistics of each "
            f"batch, in eval() too: {folding.listed(norms)}"
        )
    if noise := [
        n.name
        for n in nodes
        if n.op.startswith("Random") or is_always_on(n, is_served=model.is_served)
    ]:
        warn(f"the model draws random numbers, so its outputs vary: {folding.listed(noise)}")
