"""Writing a Keras model of any version as a .keras file, by building it in Keras 3."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

from ckptcodec.core import folding
from ckptcodec.engine import guard
from ckptcodec.errors import MissingExtraError, RefusalError, UnsupportedError, refusal
from ckptcodec.model.keras_model import KerasModel
from ckptcodec.model.keras_network import Network
from ckptcodec.model.nodes import upstream, weights_in
from ckptcodec.model.reading import keras_model_of
from ckptcodec.porting.export_report import ExportReport
from ckptcodec.porting.keras3 import layers
from ckptcodec.porting.keras3.network import Rebuilt
from ckptcodec.porting.model_weights import left_out, weights_to_export
from ckptcodec.storage.store import StorePath
from ckptcodec.tensors.sets import TensorSet
from ckptcodec.variables.table import Globs

_CHUNK = 1 << 24


def to_keras(
    source: TensorSet, target: StorePath, exclude: Globs, *, ema: bool, overwrite: bool
) -> ExportReport:
    guard.require_new_model_file(target, source.all_files, overwrite)
    stored = weights_to_export(source, exclude, ema=ema)
    if (model := keras_model_of(stored)) is None:
        message = (
            "this is no Sequential or Functional model of Keras, so it has no layers to rebuild"
        )
        raise UnsupportedError(message, file=str(source.path), advice="--to torch takes any graph")
    network = Network(model, stored)
    faulty = [node for node in upstream(network.outputs.values()) if node.fault]
    tainted = {node for node in faulty if any(n.fault for n in upstream(node.inputs))}
    causes = [n for n in faulty if not (n in tainted and str(n.fault).startswith("its settings"))]
    if causes:
        raise _refusal(model, source, ((node.kind, node.name, str(node.fault)) for node in causes))
    if unknown := [name for name, each in network.inputs.items() if each.shape is None]:
        raise _refusal(model, source, (("Input", n, "its shape is not stored") for n in unknown))
    rebuilt = Rebuilt(_keras(), model.network, network)
    if rebuilt.faults:
        raise _refusal(model, source, ((c.layer.kind, c.name, why) for c, why in rebuilt.faults))

    written, nbytes = dict[str, str](), 0
    for layer, made in rebuilt.made.items():
        for variable, value, factor in layers.variables_of(made, layer, network.weights):
            variable.assign(array := layers.values_of(value, factor))
            written |= {node.attrs["key"]: variable.path for node in weights_in([value])}
            nbytes += array.nbytes
        if layer.kind == "Normalization":
            made.finalize_state()
    _save(rebuilt.model, target)
    return ExportReport(
        path=str(target),
        to="keras",
        inputs=list(network.inputs),
        outputs=list(network.outputs),
        files=[target.name],
        written=dict(sorted(written.items())),
        dropped=left_out(source, written),
        nbytes=nbytes,
    )


def _keras() -> Any:
    advice = "pip install keras torch, and set KERAS_BACKEND=torch; any back end will do"
    try:
        keras = importlib.import_module("keras")
    except ImportError as error:
        raise MissingExtraError(f"this export needs Keras 3 ({error})", advice=advice) from None
    if not keras.__version__.startswith("3"):
        raise MissingExtraError(
            f"this export needs Keras 3, not {keras.__version__}", advice=advice
        )
    return keras


def _refusal(
    model: KerasModel, source: TensorSet, faults: Iterable[tuple[str, str, str]]
) -> RefusalError:
    """Each fault is a layer's kind, its name, and the reason."""
    by_cause = defaultdict(list)
    for kind, name, why in faults:
        by_cause[kind, why].append(name)
    reasons = [
        f"{kind} at {folding.listed(names)}: {why}" for (kind, why), names in by_cause.items()
    ]
    reasons.append(
        "--to torch supports more, and from a SavedModel of it would take custom layers too"
        if source.keras
        else "--to torch takes such layers from the graph"
    )
    return refusal("this model cannot be rebuilt in Keras 3", reasons, model.file)


def _save(model: Any, target: StorePath) -> None:
    """Keras writes in place, so its file is then copied in a transaction."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(draft := os.path.join(folder, "model.keras"))
        with open(draft, "rb") as file:
            target.write(iter(partial(file.read, _CHUNK), b""))
