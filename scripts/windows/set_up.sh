#!/usr/bin/env bash
# Make FOLDER a Windows Python with what the tests need. It takes Wine, MinGW and micromamba.
set -euo pipefail

folder=$1
python=${PYTHON:-python3}
rm -rf "$folder"
# Python 3.12 and NumPy 2 need functions that Wine 8 lacks.
micromamba create --quiet --yes --platform win-64 --prefix "$PWD/$folder" --channel conda-forge python=3.11
x86_64-w64-mingw32-gcc -shared "$(dirname "$0")/bcryptprimitives.c" -ladvapi32 -o "$folder/bcryptprimitives.dll"

install() {
    "$python" -m pip install --quiet --target "$folder/Lib/site-packages" --no-compile "$@"
}

# pip judges markers by this machine, so what only Windows needs is named here.
"$python" - >"$folder/requirements.txt" <<'PYTHON'
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = project["optional-dependencies"]
wanted = project["dependencies"] + extras["test"] + extras["keras"]
wanted += ["fsspec[http]", "gcsfs", "huggingface_hub", "colorama", "numpy<2"]
print(*(each for each in wanted if not each.startswith(("crcmod", "pyftpdlib"))), sep="\n")
PYTHON
install --platform win_amd64 --python-version 3.11 --only-binary :all: -r "$folder/requirements.txt"
install --no-deps crcmod pyftpdlib # which have no wheels, and work without their C
echo '../../../src' >"$folder/Lib/site-packages/ckptcodec.pth"

WINEPREFIX=$PWD/$folder/wine WINEDEBUG=-all winecfg -v win10 2>&1 | cat
