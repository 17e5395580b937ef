#!/usr/bin/env bash
# Install the committed project as a user would, and use it from outside the checkout.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"${PYTHON:-python3}" -m venv env
env/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "git+file://$root"
env/bin/python -m pip install --quiet dist/ckptcodec-*.whl
cp -r "$root/examples" .

env/bin/ckpt-inspect --version | grep 'native C core'
env/bin/ckpt-inspect examples/checkpoints/keras
env/bin/ckpt-inspect stats examples/checkpoints/keras --check --html stats.html
env/bin/ckpt-inspect convert examples/checkpoints/classifier.ckpt ported.npz --rules examples/port.toml
env/bin/python examples/export_npz.py examples/checkpoints/classifier.ckpt weights.npz
env/bin/python - <<'PYTHON'
from importlib.resources import files

import ckptcodec

package = files("ckptcodec")
assert "site-packages" in str(package), package
for data in ("py.typed", "proto/tensor_pb2.pyi", "rules/builtin/bert.toml"):
    assert package.joinpath(data).is_file(), data
assert ckptcodec.load(ckptcodec.save("copy", {"w": 7}))["w"] == 7
PYTHON

# Without a compiler, the install still succeeds.
CC=/no/such/compiler env/bin/python -m pip install --quiet --no-deps --force-reinstall \
    --no-cache-dir "git+file://$root"
env/bin/ckpt-inspect --version | grep 'NumPy fallback'
env/bin/ckpt-inspect verify examples/checkpoints/classifier.ckpt
