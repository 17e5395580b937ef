"""From whatever the caller holds to an array and the type to store it as."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from ckptcodec.core import dtypes
from ckptcodec.core.dtypes import DType
from ckptcodec.core.lazy_numpy import Array, np
from ckptcodec.errors import InvalidArgumentError, UnsupportedError
from ckptcodec.tensors import floats


def prepare(value: object, dtype: object = None) -> tuple[Array, DType]:
    """Numbers are not copied unless ``dtype`` needs a cast; they keep their strides and order."""
    if type(value) is np.ndarray and dtype is None and value.dtype.kind in "biufc":
        return value, _carried_type(value.dtype) or _numeric_type(value.dtype)
    array = _as_array(value)
    natural = _natural_type(array, value)
    if array.dtype.names:
        array = array[array.dtype.names[0]]
    wanted = natural if dtype is None else named_type(dtype)
    if wanted.kind == "bytes" and (natural.kind == "bytes" or not array.size):
        return _as_bytes(array), wanted
    if "bytes" in (wanted.kind, natural.kind) or (natural.kind == "complex" != wanted.kind):
        raise InvalidArgumentError(f"{natural.name} values cannot be stored as {wanted.name}")
    return (array if wanted.numpy == natural.numpy else _cast(array, natural, wanted)), wanted


def _as_array(value: object) -> Array:
    if type(value) is np.ndarray:
        return value
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(value, torch)
    if callable(to_numpy := getattr(value, "numpy", None)):
        value = to_numpy()  # TensorFlow's tensors don't all survive np.asarray
    # NumPy's own string types drop trailing NULs, and pad every element to the longest.
    as_objects = isinstance(value, list | tuple) and isinstance(_first_leaf(value), str | bytes)
    if isinstance(value, bytearray):
        value = bytes(value)
    try:
        array = np.asarray(value, object if as_objects or isinstance(value, str | bytes) else None)
        # In a mixed list NumPy spells the numbers out as strings; as objects they are refused.
        is_mixed = isinstance(value, list | tuple) and array.dtype.kind in "SU"
        return np.asarray(value, object) if is_mixed else array
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"the value is not an array: {error}") from None


def _first_leaf(value: object) -> object:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return value


def _from_torch(tensor: Any, torch: Any) -> Array:
    """PyTorch won't hand NumPy a tensor that tracks gradients, or one of ml_dtypes' types."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    dtype = dtypes.BY_NAME.get(str(tensor.dtype).removeprefix("torch."))
    try:
        if dtype is None or dtype.module == "numpy":
            return np.asarray(tensor.numpy())
        bits = tensor.view(getattr(torch, f"int{8 * dtype.itemsize}"))
        return np.asarray(bits.numpy()).view(dtype.numpy)
    except (TypeError, RuntimeError) as error:
        raise UnsupportedError(f"the PyTorch tensor is not a plain array: {error}") from None


def _natural_type(array: Array, value: object) -> DType:
    if carried := _carried_type(array.dtype):
        return carried
    dtype = dtypes.STRING if array.dtype.kind in "OSUT" else _numeric_type(array.dtype)
    # A TensorFlow tensor knows that it is quantized, though the array that it gives does not.
    quantized = dtypes.BY_NAME.get(f"q{dtype.name}")
    if quantized and value is not array:
        claimed = getattr(getattr(value, "dtype", None), "name", None)
        return quantized if claimed == quantized.name else dtype
    return dtype


def _carried_type(numpy: np.dtype[Any]) -> DType | None:
    """The stored type that ``DType.numpy`` has noted in the metadata, if that still fits."""
    dtype = numpy.metadata and dtypes.BY_NAME.get(numpy.metadata.get(dtypes.STORED_TYPE, ""))
    return dtype if dtype and dtype.numpy == numpy.newbyteorder("=") else None


@cache  # NumPy works out a dtype's name slowly
def _numeric_type(numpy: np.dtype[Any]) -> DType:
    # TensorFlow's quantized types are records of one field, which has the type's name.
    fields = numpy.names or ()
    dtype = dtypes.BY_NAME.get(fields[0] if len(fields) == 1 else numpy.name)
    if dtype is None or (fields and not (dtype.is_quantized and numpy[0] == dtype.numpy)):
        raise UnsupportedError(f"no checkpoint format has NumPy's type {numpy}; cast it first")
    return dtype


def named_type(dtype: Any) -> DType:
    """Take our name for a type, or a type of NumPy's or TensorFlow's."""
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None)
    if isinstance(dtype, type):
        name = np.dtype(dtype).name
    if name not in dtypes.BY_NAME:
        known = ", ".join(sorted(dtypes.BY_NAME))
        raise InvalidArgumentError(f"there is no dtype {dtype!r}; choose from {known}")
    return dtypes.BY_NAME[name]


def _as_bytes(array: Array) -> Array:
    values = array.reshape(-1).tolist()
    for i, value in enumerate(values):
        if isinstance(value, str):
            try:
                values[i] = value.encode()
            except UnicodeEncodeError as error:
                raise InvalidArgumentError(f"element {i} is not valid text: {error}") from None
        elif not isinstance(value, bytes):
            raise UnsupportedError(
                f"it has {value!r:.40}, so is neither all strings nor all numbers that NumPy holds"
            )
    result = np.empty(len(values), object)
    result[:] = values
    return result.reshape(array.shape)


def _cast(array: Array, natural: DType, wanted: DType) -> Array:
    """A float may be rounded to a narrower float. No other change to a value is allowed."""
    if {natural.kind, wanted.kind} <= {"float", "complex"}:
        cast, overflows = floats.rounded(array, natural, wanted)
        is_kept = not overflows
    else:
        if natural.module != "numpy":
            array = array.astype(np.float32 if natural.kind == "float" else np.int8)
        with np.errstate(all="ignore"):
            cast = array.astype(wanted.numpy)
            new = cast.real if wanted.module == "numpy" else cast.astype(np.float32)
            # The first test misses what floats round away, and the second what integers wrap.
            is_kept = np.array_equal(new, array) and np.array_equal(new.astype(array.dtype), array)
    if not is_kept:
        raise InvalidArgumentError(
            f"some of these {natural.name} values do not fit in {wanted.name}; cast them yourself "
            "if that is meant"
        )
    return cast
