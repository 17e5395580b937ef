#!/usr/bin/env bash
# Run the Windows Python in FOLDER under Wine: python.sh FOLDER ARGUMENT...
set -euo pipefail

export WINEPREFIX=$PWD/$1/wine WINEDEBUG=-all WINEPATH=$PWD/$1/Library/bin
export WINEDLLOVERRIDES="ucrtbase=n;winedbg.exe=d" # Python's own C library, as h5py needs; no debugger
export PYTHONPYCACHEPREFIX="Z:$PWD/$1/bytecode"
# Python does not start if a standard stream is a file or a socket, so all three are pipes.
true | wine "$1/python.exe" "${@:2}" 2>&1 | cat
