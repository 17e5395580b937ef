#!/usr/bin/env bash
# Build the last commit's sdist, Linux wheel and wheel without C into dist/, and try each.
# The argument is a folder with Python, build, auditwheel, patchelf, twine and cibuildwheel.
set -euo pipefail

root=$PWD
export PATH=$root/$1:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf dist && mkdir dist "$work/source"
git archive HEAD | tar -x -C "$work/source"
cd "$work"

python -m build --quiet --outdir built source # which makes the wheel from the sdist
auditwheel repair --wheel-dir "$root/dist" built/*.whl 2>&1 | tail -1
cp built/*.tar.gz "$root/dist"
CKPTCODEC_NATIVE=0 python -m build --quiet --wheel --outdir "$root/dist" source
twine check --strict "$root"/dist/*
cibuildwheel --platform linux --print-build-identifiers source | grep manylinux

# The wheels install with no build of anything.
python -m venv env
env/bin/python -m pip install --quiet --only-binary :all: "$root"/dist/*-none-any.whl
env/bin/python source/scripts/try_installed.py --fallback
env/bin/python -m pip install --quiet --no-deps --force-reinstall "$root"/dist/*linux*.whl
env/bin/python source/scripts/try_installed.py --native

# The sdist has what it takes to run the tests: all of them import, and these use its other files.
tar -xzf "$root"/dist/*.tar.gz
env/bin/python -m pip install --quiet "$(echo "$root"/dist/*linux*.whl)[test]"
(
    cd ckptcodec-*/
    test -f proto/tensor.proto
    ../env/bin/pytest -q --collect-only | tail -1
    ../env/bin/pytest -q -n auto --dist loadgroup tests/test_{docs,fuzz,public_interface}.py \
        tests/formats/test_golden.py tests/{porting,proto,variables,wire} | tail -1
)

# Without a compiler, the sdist still installs.
CC=/no/such/compiler env/bin/python -m pip install --quiet --no-deps --force-reinstall \
    --no-cache-dir "$root"/dist/*.tar.gz
env/bin/python source/scripts/try_installed.py --fallback
