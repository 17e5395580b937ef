"""``python -m ckptcodec.compat SCRIPT [ARG]...`` runs a script with the stand-in for TensorFlow."""

from __future__ import annotations

import os
import runpy
import sys

from ckptcodec.compat import install

_USAGE = "usage: python -m ckptcodec.compat SCRIPT [ARG]..."


def main() -> int:
    script, *_ = sys.argv[1:] or [""]
    if script in ("-h", "--help"):
        print(f"{_USAGE}\n\nRun SCRIPT, in which `import tensorflow` gives ckptcodec's stand-in.")
        return 0
    if not os.path.exists(script):
        print(f"error: there is no script {script!r}" if script else _USAGE, file=sys.stderr)
        return 2
    install()
    del sys.argv[0]
    if not sys.flags.safe_path:  # as `python SCRIPT` has it
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
