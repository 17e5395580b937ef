"""The public description of a stored tensor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TensorInfo:
    """What the table of contents says of a tensor."""

    name: str
    #: TensorFlow's name for the stored type, such as "float32", "qint8" or "string".
    dtype: str
    shape: tuple[int, ...]
    #: The size of the array; for strings and variants, the bytes that they take in the file.
    nbytes: int
    #: An index for each stored slice. A tensor that is not partitioned has one.
    slices: tuple[tuple[slice, ...], ...]

    def __hash__(self) -> int:
        return hash((self.name, self.dtype, self.shape))  # slices can't be hashed before 3.12
