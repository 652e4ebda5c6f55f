# Every target sets up the virtual environment that it needs.

PYTHON ?= python3

# The CUDA extra for the installed driver, or nothing without one. CUDA 13 needs driver 580.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -om1 '^[0-9]\+')
CUDA := $(if $(DRIVER),$(shell test $(DRIVER) -ge 580 && echo ,cuda13 || echo ,cuda12))

DEMO := .venv-demo
DEV := .venv

# The oldest generator that we support, so that the stubs load beside other frameworks' pins.
# It stands apart from the environment, whose protobuf is newer than it would allow.
PROTOC_VERSION := 1.70.0
PROTOC_HOME := $(DEV)/protoc-$(PROTOC_VERSION)
PROTOC = PYTHONPATH=$(PROTOC_HOME) $(DEV)/bin/python -m grpc_tools.protoc -Iprotos \
	--python_out=$(1) --pyi_out=$(1) protos/seqwire/v1/*.proto

BASELINE := protos/released.binpb

.PHONY: demo test test-gpu test-kernels test-torch-samples test-lowest-torch bench bench-words sanitize fuzz soak lint stubs foreign-stubs baseline

demo: $(DEMO)/ready
	PATH="$(abspath $(DEMO))/bin:$$PATH" examples/with_server.sh python examples/g2p.py $(ARGS)

test: $(DEV)/ready
	$(DEV)/bin/python -m pytest $(ARGS)

test-gpu: $(DEV)/ready
	$(DEV)/bin/python -m pytest --backend=cuda $(ARGS)

# Every kernel variant for every supported GPU, with CUDA 12 and 13. `make test` takes one of each file.
test-kernels: $(DEV)/ready
	ALL_GPUS=1 $(DEV)/bin/python -m pytest --timeout=0 -k 'compile or kernel' \
		$$(grep -rlE 'compile_log|assert_all_compile' --include 'test_*.py' tests) $(ARGS)

# All of PyTorch's samples of its operations and modules. `make test` takes a seeded part.
test-torch-samples: $(DEV)/ready
	$(DEV)/bin/python -m pytest --all-samples --timeout=0 tests/client/torch/device/test_samples.py $(ARGS)

# Apart from `make test`, since PyPI's PyTorch brings gigabytes of CUDA libraries.
LOWEST := build/lowest-torch

test-lowest-torch: $(DEV)/ready
	rm -rf $(LOWEST)
	$(DEV)/bin/uv venv --quiet --python $(DEV)/bin/python $(LOWEST)
	$(DEV)/bin/uv pip install --quiet --python $(LOWEST) --only-binary :all: --resolution lowest-direct \
		--requirements pyproject.toml --extra server --extra torch
	$(DEV)/bin/uv pip install --quiet --python $(LOWEST) expecttest hypothesis pytest pytest-timeout transformers
	PYTHONPATH=client:server $(LOWEST)/bin/python -m pytest tests/client/torch $(ARGS)

bench: $(DEV)/ready
	$(DEV)/bin/python -m pip install --quiet matplotlib pyarrow
	$(DEV)/bin/python -m pip install --quiet --no-deps flashlight-text torchaudio
	PATH="$(abspath $(DEV))/bin:$$PATH" examples/with_server.sh python benchmarks/run.py $(ARGS)

# It needs no GPU. pyctcdecode pins an old NumPy, and two of the peers compile from source.
bench-words: $(DEV)/ready
	$(DEV)/bin/python -m pip install --quiet ctc-segmentation jiwer kenlm pygtrie
	$(DEV)/bin/python -m pip install --quiet --no-deps pyctcdecode
	PATH="$(abspath $(DEV))/bin:$$PATH" examples/with_server.sh python benchmarks/words.py $(ARGS)

# API errors are left out: cuda-bindings causes some on purpose, as it probes the driver. So are
# host backtraces: with them, tensors outlive their sessions and the fuzzer reports a leak.
SANITIZER := compute-sanitizer --report-api-errors no --show-backtrace device --error-exitcode 1

sanitize: $(DEV)/ready
	$(SANITIZER) --tool memcheck $(DEV)/bin/python benchmarks/sanitize.py
	$(SANITIZER) --tool racecheck $(DEV)/bin/python benchmarks/sanitize.py
	FUZZ_UNPOOLED=1 $(MAKE) fuzz ARGS="--backend cuda --small --seconds 150 --prefix '$(SANITIZER)'"

fuzz: $(DEV)/ready
	PYTHONPATH=client:server:tests $(DEV)/bin/python -m fuzz $(ARGS)

soak: $(DEV)/ready
	PYTHONPATH=client:server:tests $(DEV)/bin/python tests/soak.py $(ARGS)

lint: $(DEV)/ready $(PROTOC_HOME)
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/mypy --platform win32 --cache-dir .mypy_cache/win32 --package seqwire
	$(DEV)/bin/lint-imports
	$(DEV)/bin/python docs/reference.py --check
	$(DEV)/bin/buf lint protos
	$(DEV)/bin/buf breaking protos --against $(BASELINE)
	rm -rf build/stubs && mkdir -p build/stubs
	$(call PROTOC,build/stubs)
	diff -rq -x __init__.py -x __pycache__ build/stubs/seqwire/v1 client/seqwire/v1 \
		|| { echo "The stubs are stale: run 'make stubs'."; exit 1; }

# The lists of operations are written by code that needs the other stubs, so they are made twice.
stubs: $(PROTOC_HOME)
	rm -f client/seqwire/v1/*_pb2.py*
	$(call PROTOC,client)
	$(DEV)/bin/python docs/reference.py
	$(call PROTOC,client)

# Needs protoc and gRPC's plugins on PATH. Java's services come from its own build tools.
foreign-stubs:
	rm -rf build/foreign && mkdir -p $(addprefix build/foreign/,cpp csharp java)
	protoc -Iprotos --fatal_warnings protos/seqwire/v1/*.proto --java_out=build/foreign/java \
		$(foreach each,cpp csharp,--$(each)_out=build/foreign/$(each) \
			--plugin=protoc-gen-grpc_$(each)=$$(command -v grpc_$(each)_plugin) \
			--grpc_$(each)_out=build/foreign/$(each))

# Run at a release: from then on, `make lint` refuses changes that would break its clients.
baseline: $(DEV)/ready
	$(DEV)/bin/buf build protos --exclude-source-info --output $(BASELINE)

$(DEMO)/ready: EXTRAS := server,examples$(CUDA)
# PyPI's PyTorch pins CUDA 13's libraries, so the cuda12 extra cannot be installed beside it.
$(DEV)/ready: EXTRAS := dev$(filter %cuda13,$(CUDA))
$(DEMO)/ready $(DEV)/ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("seqwire needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@

$(PROTOC_HOME): | $(DEV)/ready
	$(DEV)/bin/python -m pip install --quiet --no-deps --target $@ grpcio-tools==$(PROTOC_VERSION)
