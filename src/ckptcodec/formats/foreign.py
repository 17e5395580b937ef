"""What people have in hand when they think that they have a checkpoint."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from ckptcodec.errors import UnknownFormatError
from ckptcodec.storage.pipe import inflate_head
from ckptcodec.storage.source import Source

_HEAD = 4096
_TAIL = 64 << 10  # a zip archive lists its members at its end
_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_TAR = rb"(?s).{257}ustar"


class Lookalike(NamedTuple):
    """A kind of file that is not a checkpoint."""

    #: Completes the sentence "this is ...".
    what: str
    #: What to do with it instead. ``{file}`` stands for its path.
    advice: str = ""
    #: The kind of archive to open it as, if it may have a checkpoint inside.
    archive: Literal["zip", "tar"] | None = None
    #: False for a compressed file, which may hold something other than an archive.
    is_surely_an_archive: bool = True

    def sentence(self, file: str) -> str:
        """Completes "this ...", and gives the next step."""
        return "; ".join(filter(None, [f"is {self.what}", self.advice.format(file=repr(file))]))


_PYTORCH = Lookalike(
    "a PyTorch file, whose pickle we never load",
    "this line of Python makes it one that we read: import torch, ckptcodec; "
    "ckptcodec.save('model.safetensors', "
    "torch.load({file}, map_location='cpu', weights_only=True))",
)

# These tables go by how a file starts.
_TEXTS = {
    rb"version https://git-lfs": Lookalike("a Git LFS pointer, not the data", "run `git lfs pull`"),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)": Lookalike(
        "a web page (HTML or XML)", "if its download failed, fetch the file's raw or direct link"
    ),
    rb'\s*\{\s*"[ -~]+"\s*:': Lookalike(
        "JSON text, such as a model's settings or a server's refusal"
    ),
    rb"\[ZoneTransfer\]": Lookalike(
        "Windows's note of where another file came from", "open that one"
    ),
    rb"\s*node\s*\{": Lookalike("a graph (a GraphDef) as text", "tf.import_graph_def loads it"),
}

_SIGNATURES = {
    _TAR: Lookalike("a tar archive", "unpack it with `tar -xf`", "tar"),
    rb"BZh[1-9]1AY": Lookalike(
        "a bzip2 archive", "unpack it with `tar -xf` or `bunzip2`", "tar", False
    ),
    rb"\xfd7zXZ": Lookalike("an xz archive", "unpack it with `tar -xf` or `unxz`", "tar", False),
    rb"\x28\xb5\x2f\xfd": Lookalike("a Zstandard archive", "unpack it with `tar -xf` or `unzstd`"),
    rb"\x89HDF": Lookalike(
        "HDF5, as Keras's .h5 files are", "open it by its own name, or with h5py"
    ),
    rb"\x93NUMPY": Lookalike("one NumPy array", "numpy.load opens it"),
    rb"\0\x05\x16\x07": Lookalike(
        "macOS's note of another file's attributes", "open the one without `._`"
    ),
    rb"\0\0\0\x01Bud1": Lookalike("the Finder's note of a folder's layout", "open the folder"),
    rb"GGUF": Lookalike("a GGUF model", "llama.cpp or the gguf package opens it"),
    rb"(?s).{4}TFL3": Lookalike("a TensorFlow Lite model", "the LiteRT interpreter opens it"),
    rb"(?s)\x80[\x02-\x05].{0,9}\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
}

# Too short a sign to be told from a bundle's raw values.
_FAINT_SIGNATURES = {
    rb"\x80[\x02-\x05]|\(dp\d+\n|\(lp\d+\n|c[\w.]+\n\w+\np\d+\n": Lookalike(
        "a Python pickle, perhaps PyTorch's",
        "torch.load or pickle.load opens it, but runs any code that is in it",
    ),
    rb"\x0a%b\x12%b\x0a%b\x0a.[A-Z]\w" % ((_VARINT,) * 3): Lookalike(
        "a graph (a MetaGraphDef), with no weights", "TensorFlow's import_meta_graph opens it"
    ),
    rb"\x08\x01\x12%b\x0a" % _VARINT: Lookalike(
        "a SavedModel's graph", "its weights are in the `variables` folder that came with it"
    ),
    rb"\x08[\x03-\x0f][\x12\x3a]": Lookalike("probably an ONNX model", "the onnx package opens it"),
}

_ZIP_MEMBERS = {
    b"model.weights.npz": Lookalike(
        "a .keras file with pickles in it", "keras.saving.load_model opens it"
    ),
    b"data.pkl": _PYTORCH,
    b"": Lookalike("a zip archive", "unpack it with `unzip`", "zip"),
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


def identify(source: Source, *, faint: bool = True) -> Lookalike | None:
    """What the file is. With ``faint``, short signatures that may be chance count too."""
    head = source.read(0, min(_HEAD, source.size))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        names = head + source.read(max(0, source.size - _TAIL), min(_TAIL, source.size))
        return next(what for member, what in _ZIP_MEMBERS.items() if member in names)
    if head.startswith(b"\x1f\x8b\x08"):
        if re.match(_TAR, inflate_head(head, _HEAD)):
            return Lookalike("a tar archive in gzip", "unpack it with `tar -xzf`", "tar")
        return Lookalike("gzip, but not of a record stream", "unpack it with `gunzip`")
    return _match(head, _TEXTS | _SIGNATURES | (_FAINT_SIGNATURES if faint else {}))


def describe(source: Source, *, faint: bool = True) -> str | None:
    """What the file is and what to do about it, to complete the sentence "this ..."."""
    found = identify(source, faint=faint)
    return found.sentence(source.name) if found else None


def describe_text(source: Source) -> str | None:
    """``describe``, for only the text that failed downloads and clones leave in a file's place."""
    head = source.read(0, min(64, source.size))
    found = _match(head, _TEXTS) if head.isascii() else None
    return found.sentence(source.name) if found else None


def _match(head: bytes, known: dict[bytes, Lookalike]) -> Lookalike | None:
    return next((what for start, what in known.items() if re.match(start, head)), None)
