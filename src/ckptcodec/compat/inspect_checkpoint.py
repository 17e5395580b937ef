"""What TensorFlow's ``inspect_checkpoint`` prints."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from ckptcodec.compat.readers import CheckpointReader, load_checkpoint
from ckptcodec.errors import CheckpointError, TensorNotFoundError
from ckptcodec.storage.paths import AnyPath


def print_tensors_in_checkpoint_file(
    file_name: AnyPath,
    tensor_name: str | None,
    all_tensors: bool,
    all_tensor_names: bool = False,
    count_exclude_pattern: str = "",
) -> None:
    """As in TensorFlow, an error is printed and not raised."""
    try:
        for text in report(
            load_checkpoint(file_name),
            tensor_name,
            all_tensors=all_tensors,
            all_tensor_names=all_tensor_names,
            exclude=re.compile(count_exclude_pattern or ""),
        ):
            print(text)
    except TensorNotFoundError:
        return  # the report has said so
    except CheckpointError as error:
        print(error)


def report(
    reader: CheckpointReader,
    tensor_name: str | None,
    *,
    all_tensors: bool,
    all_tensor_names: bool,
    exclude: re.Pattern[str] | None,
) -> Iterator[str]:
    shapes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()

    def title(name: str) -> str:
        return f"tensor: {name} ({types[name].name}) {shapes[name]}"

    def values(name: str) -> str:
        if types[name].name in ("variant", "resource"):
            return "<not convertible to a numpy dtype>"
        return str(reader.get_tensor(name))

    if all_tensors or all_tensor_names:
        for name in shapes:
            yield title(name)
            if all_tensors:
                yield values(name)
    elif tensor_name:
        if not reader.has_tensor(tensor_name):
            yield f"Tensor {tensor_name} not found in checkpoint"
            reader.get_tensor(tensor_name)  # raises, with the names that come near
        yield title(tensor_name)
        yield values(tensor_name)
    else:
        yield reader.debug_string().decode(errors="ignore")

    counts = {name: math.prod(shape) for name, shape in shapes.items()}
    if exclude and exclude.pattern:
        excluded = [counts.pop(name) for name in shapes if exclude.search(name)]
        yield (
            f"# Excluding {len(excluded)} tensors ({sum(excluded)} params) "
            f"that match {exclude.pattern} when counting."
        )
    yield f"# Total number of params: {sum(counts.values())}"
