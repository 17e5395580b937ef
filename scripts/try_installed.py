"""Use an installed ckptcodec as a user would, away from the checkout.

python scripts/try_installed.py [--native | --fallback]     also requires the C module, or none
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.resources import files
from pathlib import Path

import ckptcodec

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
_HELPERS = "porting/pytorch/helpers.py.txt"
VERSIONS = {"--native": "native C core", "--fallback": "NumPy fallback"}


def main(flags: list[str]) -> None:
    package = files("ckptcodec")
    assert "site-packages" in str(package), package
    for data in ("py.typed", "proto/tensor_pb2.pyi", "rules/builtin/bert.toml", _HELPERS):
        assert package.joinpath(data).is_file(), data

    with tempfile.TemporaryDirectory() as folder:

        def run(*words: object) -> str:
            done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            return done.stdout

        command = shutil.which("ckpt-inspect", path=sysconfig.get_path("scripts"))
        keras, classifier = (
            EXAMPLES / "checkpoints" / name for name in ("keras", "classifier.ckpt")
        )
        version = run(command, "--version")
        assert all(VERSIONS[flag] in version for flag in flags), version
        run(command, keras)
        run(command, "verify", classifier)
        run(command, "stats", keras, "--check", "--html", "stats.html")
        run(command, "convert", classifier, "ported.npz", "--rules", EXAMPLES / "port.toml")
        run(sys.executable, EXAMPLES / "export_npz.py", classifier, "weights.npz")
        assert ckptcodec.load(ckptcodec.save(Path(folder, "copy"), {"w": 7}))["w"] == 7
    print(version, end="")


if __name__ == "__main__":
    main(sys.argv[1:])
