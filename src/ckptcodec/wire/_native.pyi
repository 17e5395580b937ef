"""A column is a buffer of 64-bit integers. Each group of functions names its twins in Python."""

from typing import Any

def use_vectors(wanted: bool, /) -> bool:
    """Choose the AVX2 loops, if the processor has them, or the portable ones."""

# c/packed.c; wire/packed_numpy.py

def unpack(data: Any, out: Any, width: int, is_bool: bool, /) -> tuple[int, int] | None:
    """The numbers made and the bytes used; None if a varint is too long."""

def pack(numbers: Any, width: int, is_signed: bool, out: Any = ..., /) -> int:
    """The size of the varints. ``out``, if given, needs 10 bytes a number and 16 to spare."""

# c/blocks.c; containers/block.py

def parse_entries(
    data: Any, base: int, key_budget: int, /
) -> tuple[list[bytes], bytearray, bytearray] | None:
    """The keys, and columns of their values' offsets and sizes; None if anything is amiss."""

def encode_block(
    keys: list[bytes], values: list[bytes], first: int, restart_interval: int, limit: int, /
) -> tuple[bytes, int]:
    """The block that starts with entry ``first``, and the entry with which the next starts."""

def survey_entries(keys: list[bytes], values: list[bytes], /) -> tuple[int, int, int]: ...

# c/fields.c; wire/fields.py

def split_fields(data: Any, offsets: Any, sizes: Any, tags: Any, /) -> tuple[bytes, list[int]]:
    """Two columns for each tag, end to end, and the rows that are irregular."""

def split_repeated(data: Any, tag: int, /) -> tuple[bytearray, bytearray, int]:
    """The offsets and sizes of the fields with which ``data`` starts, and where those end."""

def split_names(
    data: Any, offsets: Any, sizes: Any, tag: int, /
) -> tuple[list[str | None], list[bytes]]: ...
def join_fields(heads: list[bytes], tags: Any, table: Any, /) -> list[bytes]:
    """``table`` has a column for each tag, end to end."""

# c/pieces.c and c/crc.c; wire/pieces.py

def ends(files: Any, offsets: Any, sizes: Any, /) -> dict[int, int]: ...
def total(sizes: Any, /) -> float: ...
def cut(data: Any, offsets: Any, sizes: Any, /) -> list[bytes]: ...
def checksums(data: Any, offsets: Any, sizes: Any, /) -> bytes:
    """A column of masked CRCs."""

def gather(
    data: Any, offsets: Any, sizes: Any, out: Any, starts: Any, checksums: Any = ..., /
) -> bytes:
    """For each piece 1 if it was copied and has its checksum, and else 0."""

# c/lists.c; wire/lists.py

def map_alike(function: Any, /, *lists: Any) -> list[Any]: ...
def decode_all(keys: list[bytes], /) -> list[str]: ...
def framed(
    frames: list[tuple[bytes, bytes]], names: list[str], data: Any = ..., sizes: Any = ..., /
) -> list[bytes]: ...
def unframe(
    frames: list[tuple[bytes, bytes] | None],
    names: list[str],
    data: Any,
    offsets: Any,
    lengths: Any,
    out: Any,
    starts: Any,
    sizes: Any,
    /,
) -> bytes: ...

# c/arrays.c; wire/small_arrays.py

def make_arrays(kinds: Any, data: Any, /) -> list[Any]: ...
def copy_arrays(values: list[Any], sizes: Any, out: Any, /) -> bool: ...
def map_kinds(function: Any, values: Any, /) -> list[Any]: ...

# c/huge_pages.c, which only Linux has; np.empty for each kind

def in_huge_pages(kinds: tuple[Any, ...], /) -> list[Any]: ...

# c/reading.c and c/filling.c, which Windows lacks; formats/catalog.py reads a batch instead

def read_arrays(
    kinds: Any, file: int, offsets: Any, read_size: int, has_helper: bool, checksums: Any = ..., /
) -> tuple[list[Any], bytes]:
    """The arrays, with None for each that is unreadable or fails its checksum; and a 1 or a 0."""

def read_records(
    kinds: Any,
    file: int,
    frames: Any,
    names: Any,
    blocks: Any,
    bounds: Any,
    key_growth: int,
    verify: bool,
    has_helper: bool,
    /,
) -> tuple[list[Any], bytes]:
    """Like ``read_arrays``. ``small_arrays.read_records`` describes the arguments."""

# c/casts.c; tensors/floats.py

def cast(values: Any, from_type: int, out: Any, to_type: int, /) -> bool:
    """False, with ``out`` unfinished, unless every result is finite."""

# c/summaries.c; numerics/summary.py and numerics/distance.py

def summaries(values: Any, type: int, counts: Any, least_exponent: int, /) -> bytes:
    """A struct for each run of values, whose lengths are in the column ``counts``."""

def distances(
    old: Any,
    old_type: int,
    new: Any,
    new_type: int,
    counts: Any,
    least_exponent: int,
    atol: float,
    rtol: float,
    /,
) -> bytes:
    """Likewise for pairs of runs. Either both types are float64, or neither."""
