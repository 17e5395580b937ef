import pytest

import ckptcodec as cc
from scripts import authors


@pytest.fixture
def publish(tmp_path):
    """Writes a tiny checkpoint, with tensors or files changed, or taken away if they are None."""

    def publish(kind, tensors=(), files=()):
        usual_tensors, usual_files = authors.tiny(kind)
        (folder := tmp_path / "source").mkdir()
        changed = usual_tensors | dict(tensors)
        present = {name: value for name, value in changed.items() if value is not None}
        cc.save(folder / "model.ckpt", present, "bundle", durable=False)
        for name, text in (usual_files | dict(files)).items():
            if text is not None:
                (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder

    return publish


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
