"""The stand-in for the package ``tensorflow``, and having ``import`` find it."""

from __future__ import annotations

import importlib.machinery
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, NoReturn

from ckptcodec.compat import dtypes, errors, inspect_checkpoint, readers
from ckptcodec.errors import warn

_ROOT = "tensorflow"


def device(device_name: object) -> AbstractContextManager[None]:
    """Does nothing."""
    return nullcontext()


def _named(*functions: Any) -> dict[str, Any]:
    return {function.__name__: function for function in functions}


_UTILITIES = _named(readers.list_variables, readers.load_checkpoint, readers.load_variable)
_READER = _named(readers.NewCheckpointReader, readers.CheckpointReader)
_STATE = _named(readers.get_checkpoint_state, readers.latest_checkpoint)
_DTYPES = dtypes.BY_NAME | _named(dtypes.DType, dtypes.as_dtype, dtypes.cast)
_TOP = _DTYPES | _named(device) | {"__version__": "2.22.0+ckptcodec"}
_PUBLIC = {
    "": _TOP,
    ".train": _UTILITIES | _READER | _STATE,
    ".dtypes": _DTYPES,
    ".errors": errors.CLASSES,
}

#: What each module has. Those between them are made too.
_CONTENTS: dict[str, Mapping[str, Any]] = {
    **{
        f"{top}{name}": members
        for top in ("", ".compat.v1", ".compat.v2")
        for name, members in _PUBLIC.items()
    },
    ".contrib.framework": _UTILITIES,
    ".python.framework.dtypes": _DTYPES,
    ".python.framework.errors": errors.CLASSES,
    ".python.framework.errors_impl": errors.CLASSES,
    ".python.pywrap_tensorflow": _READER,
    ".python.tools.inspect_checkpoint": _named(inspect_checkpoint.print_tensors_in_checkpoint_file),
    ".python.training.checkpoint_utils": _UTILITIES,
    ".python.training.py_checkpoint_reader": _READER,
}


def _needs_tensorflow(name: str) -> str:
    return f"{name} needs the real TensorFlow; ckptcodec.compat only reads checkpoints"


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_needs_tensorflow(f"{self.__name__}.{name}"))

    def __reduce__(self) -> tuple[Any, ...]:
        return module, (self.__name__,)


_MODULES: dict[str, ModuleType] = {}


def module(name: str) -> ModuleType:
    if name not in _MODULES:
        made = _MODULES[name] = _StandIn(name)
        made.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
        made.__path__ = []
        parent, _, last = name.rpartition(".")
        if parent:
            setattr(module(parent), last, made)
    return _MODULES[name]


for _name, _members in _CONTENTS.items():
    vars(module(_ROOT + _name)).update(_members)

TENSORFLOW = module(_ROOT)


class _Finder:
    """The stand-ins are all in ``sys.modules``, so it is asked only for what they lack."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith(f"{_ROOT}.") and sys.modules.get(_ROOT) is TENSORFLOW:
            raise ImportError(_needs_tensorflow(name), name=name)


def install() -> None:
    """Make ``import tensorflow`` give the stand-in, unless TensorFlow has been imported already."""
    present = sys.modules.get(_ROOT)
    if present is None:
        _let_einops_meet_numpy()
        sys.modules.update(_MODULES)
        sys.meta_path.insert(0, _Finder)
    elif present is not TENSORFLOW:
        warn("TensorFlow has been imported already, so it stays")


def _let_einops_meet_numpy() -> None:
    """It asks every imported framework about a new kind of array, and would ask the stand-in."""
    import einops
    import numpy

    einops.rearrange(numpy.empty(0), "a -> a")
