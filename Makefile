PYTHON ?= python3

# Without bytecode, each process that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# Each job has an environment of its own, made on first use.
DEV    := .venv
TF     := .venv-tf
OLDEST := .venv-oldest
PROTOC := .venv-protoc
FUZZ   := .venv-fuzz
DIST   := .venv-dist
# These come from conda-forge, by micromamba.
NEWEST    := .venv-newest
WINDOWS   := .venv-windows
WORKFLOWS := .venv-actionlint

NATIVE       := $(wildcard src/ckptcodec/wire/c/*)
REACH_THE_C  := tests/wire/test_native.py tests/test_fuzz.py tests/formats/test_golden.py \
	tests/tensors/test_varint_decoder.py tests/tensors/test_floats.py tests/numerics/test_kernels.py \
	tests/tensors/test_batches.py tests/wire/test_huge_pages.py
RUFF         := ruff==0.17.8
LINTERS      := $(RUFF) mypy==2.5.0 import-linter==2.18 types-protobuf
TENSORFLOW   := 'tensorflow-cpu==2.22.*' 'tf_keras==2.22.*'
LIVE         := $(TENSORFLOW) torch==2.13.0 playwright 'transformers==5.*' sentencepiece onnxscript \
	onnxruntime $(RUFF)
# An oracle: it has loaders and conversion scripts for TensorFlow's checkpoints, as 5 does not.
TRANSFORMERS_4 := 'transformers==4.46.*' 'tokenizers==0.20.*' 'huggingface_hub<1'
LOWER_BOUNDS := 'click==8.1.*' 'cramjam==2.8.*' einops==0.8.0 ml_dtypes==0.5.0 'numpy==1.26.*' \
	parse==1.20.0 'protobuf==4.25.*' 'rich==13.0.*'
# Bindings from later releases refuse to load on protobuf 4.25.
GRPCIO_TOOLS := grpcio-tools==1.62.3

# The mapping puts the files under our package's name in protobuf's descriptor pool.
COMPILE_PROTO = $(PROTOC)/bin/python -m grpc_tools.protoc -Ickptcodec/proto=proto \
	--python_out=$(1) --pyi_out=$(1) $(wildcard proto/*.proto)

.PHONY: demo quick tidy picture test test-tf test-models test-ports test-oldest test-newest test-windows test-slow \
	test-sanitized dist lint lint-workflows proto check-proto golden bench fuzz crash clean

demo: $(DEV)/ready
	$(DEV)/bin/ckpt-inspect examples/checkpoints/classifier.ckpt
	$(DEV)/bin/ckpt-inspect show examples/checkpoints/classifier.ckpt hidden/weights '[:3, :4]'

TESTS ?= $(addprefix tests/,cli core discovery model porting rules transform variables runs/test_scan.py runs/test_history.py formats/test_golden.py \
	formats/test_contract.py tools/test_convert.py test_checkpoint.py test_docs.py test_public_interface.py)
quick: $(DEV)/ready
	$(DEV)/bin/pytest -n auto --dist loadgroup --quiet --exitfirst --failed-first -r f $(TESTS)

tidy: $(DEV)/linters
	$(DEV)/bin/ruff check --fix-only --quiet .
	$(DEV)/bin/ruff format --quiet .
	$(MAKE) lint

test: $(DEV)/ready
	$(DEV)/bin/pytest -n auto --dist loadgroup

test-slow: $(DEV)/ready
	THOROUGH=1 $(DEV)/bin/pytest -n auto --dist loadgroup -m slow

test-tf: $(TF)/transformers4
	$(TF)/bin/pytest -o addopts=-ra -o filterwarnings= -n 2 --dist loadfile tests/live

test-models: $(TF)/transformers4
	REAL_MODELS=1 $(TF)/bin/pytest -o addopts=-ra -o filterwarnings= tests/live/test_export.py

SEEDS ?= 10
PORT_TESTS := $(addprefix tests/live/test_,torch_ops.py keras_models.py whole_models.py)
test-ports: $(TF)/ready
	SEEDS=$(SEEDS) $(TF)/bin/pytest -o addopts=-ra -o filterwarnings= $(PORT_TESTS)

test-oldest: $(OLDEST)/ready
	THOROUGH=1 CKPTCODEC_NATIVE=0 $(OLDEST)/bin/pytest -n auto --dist loadgroup
	$(OLDEST)/bin/pytest -q tests/wire/test_native.py tests/wire/test_huge_pages.py -k "array or huge"  # the C, on the oldest NumPy

test-sanitized: $(DEV)/ready
	THOROUGH=1 bash scripts/sanitized.sh $(DEV)/bin/python -m pytest -s -q $(REACH_THE_C)

test-newest: $(NEWEST)/ready
	$(NEWEST)/bin/python --version
	$(NEWEST)/bin/pytest -n auto --dist loadgroup

test-windows: $(WINDOWS)/ready
	bash scripts/windows/python.sh $(WINDOWS) -m pytest -n auto --dist loadgroup -p no:cacheprovider \
		-o faulthandler_timeout=600 -o faulthandler_exit_on_timeout=true

dist: $(DIST)/ready
	bash scripts/make_dist.sh $(DIST)/bin

lint: $(DEV)/linters
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/mypy --platform win32 --no-warn-return-any --cache-dir build/mypy-windows src/ckptcodec/storage
	$(DEV)/bin/lint-imports --no-logo

lint-workflows: $(WORKFLOWS)/ready
	$(WORKFLOWS)/bin/actionlint .github/workflows/*.yml

proto: $(PROTOC)/ready
	$(call COMPILE_PROTO,src)

check-proto: $(PROTOC)/ready
	rm -rf build/proto && mkdir -p build/proto
	$(call COMPILE_PROTO,build/proto)
	diff -r -x __init__.py -x __pycache__ build/proto/ckptcodec/proto src/ckptcodec/proto

golden: $(TF)/ready
	$(TF)/bin/python -m scripts.make_golden
	$(TF)/bin/python -m scripts.make_examples
	$(TF)/bin/python -m scripts.make_example_models

picture: $(TF)/ready
	$(TF)/bin/python -m scripts.make_picture

bench: $(TF)/transformers4
	$(TF)/bin/python -m pip install --quiet 'ztensor==2.1.*'
	$(TF)/bin/python -m scripts.bench $(BENCH_ARGS)

FUZZ_SECONDS ?= 600
fuzz: $(FUZZ)/ready
	FUZZ=1 bash scripts/sanitized.sh $(FUZZ)/bin/python -m scripts.fuzz build/fuzz -max_total_time=$(FUZZ_SECONDS)

crash: $(DEV)/ready
	$(DEV)/bin/python -m scripts.crash

clean:
	rm -rf .venv .venv-* build dist

$(DEV)/ready:    PACKAGES = -e '.[test,remote,gcs,sftp,dask,keras]' huggingface_hub asyncssh trustme
$(DIST)/ready:   PACKAGES = auditwheel build cibuildwheel patchelf twine
$(TF)/ready:     PACKAGES = -e '.[test,dask,keras]' 'fsspec[http]' $(LIVE)
$(OLDEST)/ready: PACKAGES = -e '.[test]' $(LOWER_BOUNDS)
$(PROTOC)/ready: PACKAGES = $(GRPCIO_TOOLS)
$(FUZZ)/ready:   PACKAGES = -e '.[keras]' atheris

%/ready: pyproject.toml setup.py Makefile $(NATIVE)
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet $(PACKAGES)
	touch $@

CONDA = rm -rf $(@D) && micromamba create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge

# With no extra that is compiled, as those take months to follow a new Python.
$(NEWEST)/ready: pyproject.toml setup.py Makefile $(NATIVE)
	$(CONDA) python-gil pip
	$(NEWEST)/bin/python -m pip install --quiet -e '.[test]'
	touch $@

$(WORKFLOWS)/ready:
	$(CONDA) actionlint
	touch $@

$(WINDOWS)/ready: pyproject.toml scripts/windows/set_up.sh
	PYTHON=$(PYTHON) bash scripts/windows/set_up.sh $(WINDOWS)
	touch $@

$(TF)/transformers4: $(TF)/ready
	rm -rf $@
	$(TF)/bin/python -m pip install --quiet --no-deps --target $@ $(TRANSFORMERS_4)

$(DEV)/linters: $(DEV)/ready
	$(DEV)/bin/python -m pip install --quiet $(LINTERS)
	touch $@
