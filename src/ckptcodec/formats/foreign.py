"""What people have in hand when they think that they have a checkpoint."""

from __future__ import annotations

import re
from typing import Literal

from ckptcodec.errors import UnknownFormatError
from ckptcodec.storage.pipe import inflate_head
from ckptcodec.storage.source import Source

_HEAD = 4096
_TAIL = 64 << 10  # a zip archive lists its members at its end
_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_TAR = rb"(?s).{257}ustar"
_PYTORCH = (
    "is a PyTorch file, whose pickle we never load; this line of Python makes it one that we read: "
    "import torch, ckptcodec; ckptcodec.save('model.safetensors', "
    "torch.load({file!r}, map_location='cpu', weights_only=True))"
)

# By how they start. Each text ends the sentence "this ...", with the next step.
_TEXTS = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the data; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)": (
        "is a web page (HTML or XML), so its download failed; fetch the file's raw or direct link"
    ),
    rb'\s*\{\s*"[ -~]+"\s*:': "is JSON text, such as a model's settings or a server's refusal",
    rb"\[ZoneTransfer\]": "is Windows's note of where another file came from; open that one",
    rb"\s*node\s*\{": "is a graph (a GraphDef) as text; tf.import_graph_def loads it",
}
_SIGNATURES = {
    _TAR: "is a tar archive; unpack it with `tar -xf`",
    rb"BZh[1-9]1AY": "is a bzip2 archive; unpack it with `tar -xf` or `bunzip2`",
    rb"\xfd7zXZ": "is an xz archive; unpack it with `tar -xf` or `unxz`",
    rb"\x28\xb5\x2f\xfd": "is a Zstandard archive; unpack it with `tar -xf` or `unzstd`",
    rb"\x89HDF": "is HDF5, as Keras's .h5 files are; open it by its own name, or with h5py",
    rb"\x93NUMPY": "is one NumPy array; numpy.load opens it",
    rb"\0\x05\x16\x07": "is macOS's note of another file's attributes; open the one without `._`",
    rb"\0\0\0\x01Bud1": "is the Finder's note of a folder's layout; open the folder",
    rb"GGUF": "is a GGUF model; llama.cpp or the gguf package opens it",
    rb"(?s).{4}TFL3": "is a TensorFlow Lite model; the LiteRT interpreter opens it",
    rb"(?s)\x80[\x02-\x05].{0,9}\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
}
# Too short a sign to be told from a bundle's raw values.
_FAINT_SIGNATURES = {
    rb"\x80[\x02-\x05]|\(dp\d+\n|\(lp\d+\n|c[\w.]+\n\w+\np\d+\n": (
        "is a Python pickle, perhaps PyTorch's; torch.load or pickle.load opens it, but runs any "
        "code that is in it"
    ),
    rb"\x0a%b\x12%b\x0a%b\x0a.[A-Z]\w" % ((_VARINT,) * 3): (
        "is a graph (a MetaGraphDef), with no weights; TensorFlow's import_meta_graph opens it"
    ),
    rb"\x08\x01\x12%b\x0a" % _VARINT: (
        "is a SavedModel's graph; its weights are in the `variables` folder that came with it"
    ),
    rb"\x08[\x03-\x0f][\x12\x3a]": "looks like an ONNX model; the onnx package opens it",
}
_ZIP_MEMBERS = {
    b"model.weights.npz": "is a .keras file with pickles in it; keras.saving.load_model opens it",
    b"data.pkl": _PYTORCH,
    b"": "is a zip archive; unpack it with `unzip`",
}


def not_a_checkpoint(source: Source) -> UnknownFormatError:
    if not source.size:
        return UnknownFormatError(
            "this file is empty, so it was truncated",
            file=source.name,
            kind="truncated",
            advice="copy or download it again",
        )
    if what := describe(source):
        return UnknownFormatError(f"this {what}", file=source.name)
    return UnknownFormatError(
        "this is neither a v3 file nor any other checkpoint that we read: its "
        f"{source.size} bytes start {source.read(0, min(24, source.size))!r}",
        file=source.name,
        advice="if it should be one, copy or download it again",
    )


def describe(source: Source, *, faint: bool = True) -> str | None:
    """What the file is instead, and what to do about it, as the end of a sentence."""
    what = _describe(source, faint)
    return _PYTORCH.format(file=source.name) if what is _PYTORCH else what


def _describe(source: Source, faint: bool) -> str | None:
    head = source.read(0, min(_HEAD, source.size))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        names = head + source.read(max(0, source.size - _TAIL), min(_TAIL, source.size))
        return next(what for member, what in _ZIP_MEMBERS.items() if member in names)
    if head.startswith(b"\x1f\x8b\x08"):
        if re.match(_TAR, inflate_head(head, _HEAD)):
            return "is a tar archive in gzip; unpack it with `tar -xzf`"
        return "is gzip, but not of a record stream; unpack it with `gunzip`"
    return _match(head, _TEXTS | _SIGNATURES | (_FAINT_SIGNATURES if faint else {}))


def archive_kind(source: Source) -> tuple[Literal["zip", "tar"] | None, bool]:
    """Of an archive that may have a checkpoint in it, as PyTorch's and Keras's own do not.

    Also whether that is certain: bzip2 and xz may hold something else than a tar archive.
    """
    what = describe(source, faint=False) or ""
    if what == _ZIP_MEMBERS[b""]:
        return "zip", True
    if what.startswith("is a tar archive"):
        return "tar", True
    return "tar" if what.startswith(("is a bzip2", "is an xz")) else None, False


def describe_text(source: Source) -> str | None:
    """Likewise, but only for the text that failed downloads and clones leave in a file's place."""
    head = source.read(0, min(64, source.size))
    return _match(head, _TEXTS) if head.isascii() else None


def _match(head: bytes, known: dict[bytes, str]) -> str | None:
    return next((what for start, what in known.items() if re.match(start, head)), None)
