"""Small files that people write: rules, a model's settings, a vocabulary."""

from __future__ import annotations

from ckptcodec.errors import InvalidArgumentError, LimitExceededError
from ckptcodec.storage.store import StorePath

_MAX_SIZE = 256 << 20


def read_bytes(path: StorePath) -> bytes:
    with path.open() as source:
        if source.size > _MAX_SIZE:
            message = f"with {source.size} bytes, this is too large to be the file that is wanted"
            raise LimitExceededError(message, file=str(path))
        source.check_later_reads()
        return source.read(0, source.size)


def read(path: StorePath) -> str:
    return decode(read_bytes(path), str(path))


def decode(data: bytes, file: str, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 by its byte order mark."""
    import webencodings

    try:
        text: str = webencodings.decode(data, "utf-8", errors)[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"line {line} is not UTF-8 text; save the file as that"
        raise InvalidArgumentError(message, file=file) from None
    return text
