#!/usr/bin/env bash
# Run `PYTHON ARGUMENTS...` on a copy of the package whose C module is built with AddressSanitizer
# and UBSan. With FUZZ=1, Clang builds it, and it reports its coverage to atheris too.
set -euo pipefail

python=$1
copy=build/sanitized${FUZZ:+-fuzz}
rm -rf "$copy" && mkdir -p "$copy" && cp -r src/ckptcodec "$copy"
flags=(-shared -fPIC -g -O2 -Wall -Werror -fopenmp-simd -fno-trapping-math)
flags+=(-fno-sanitize-recover=all -fsanitize=address,undefined)
include=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
flags+=(-isystem "$("$python" -c 'import numpy; print(numpy.get_include())')")
if [ -n "${FUZZ:-}" ]; then
    compiler=(clang -fsanitize=fuzzer-no-link -fsanitize-trap=undefined -Wno-pass-failed)
    runtime=$("$python" -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so
else
    compiler=(gcc)
    runtime="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
fi
"${compiler[@]}" "${flags[@]}" -I"$include" src/ckptcodec/wire/c/*.c -o "$copy/ckptcodec/wire/_native.abi3.so"

# Python's own allocator would hide overruns, and it frees little when it exits.
export PYTHONPATH=$copy PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
LD_PRELOAD=$runtime "$python" -c "import ckptcodec.wire._native as c; assert '$copy' in c.__file__"
LD_PRELOAD=$runtime exec "$@"
