import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.helpers import ROOT


@pytest.fixture(scope="session")
def without_tensorflow(tmp_path_factory):
    """Runs Python with every package of this environment but TensorFlow's."""
    packages = tmp_path_factory.mktemp("packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.lower().startswith(("tensorflow", "tf_keras")):
            (packages / entry.name).symlink_to(entry)

    def run(*words, first=(), **variables):
        path = os.pathsep.join(map(str, [*first, ROOT / "src", ROOT, packages]))
        done = subprocess.run(
            [sys.executable, "-S", *words],
            env=os.environ | variables | {"PYTHONPATH": path},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr[-3000:]

    return run
