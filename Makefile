PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEED ?= 0
COUNT ?= 20000
COMMIT ?= HEAD
FOLDERS ?= models

# Packages are installed without bytecode. The tests start many processes, which must not each compile NumPy again.
unexport PYTHONDONTWRITEBYTECODE
# onnxruntime would report each session of the fuzzer and the benchmark to Microsoft.
export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test lint docs harness fuzz same harm bench wheel

demo: $(VENV)/.product
	mkdir -p build
	$(BIN)/onnxfold models/demo.onnxtxt build/demo.onnx

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

wheel:
	PYTHON=$(PYTHON) .ci/wheel

docs: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m manual

harness: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m harness $(RULES)

fuzz: $(VENV)/.dev
	PYTHONPATH=tests $(BIN)/python -m fuzzing $(SEED) $(COUNT)

same: $(VENV)/.product
	$(BIN)/python benchmarks/same_bytes.py $(COMMIT) $(FOLDERS)

harm: $(VENV)/.dev
	$(BIN)/python benchmarks/harm.py $(FAMILIES)

# All tools share one environment, and onnxfold is installed into it as a user would have it.
bench: build/bench-env/.peers
	build/bench-env/bin/pip install -q --force-reinstall --no-deps .
	build/bench-env/bin/python -P benchmarks/run.py $(MODELS) $(FLAGS)

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile -e .
	touch $@

$(VENV)/.dev: $(VENV)/.product
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	touch $@

build/bench-env/.peers: pyproject.toml
	$(PYTHON) -m venv build/bench-env
	build/bench-env/bin/pip install -q '.[check]' onnxsim onnxslim onnxscript huggingface_hub torch==2.13.0 transformers
	build/bench-env/bin/pip install -q --no-deps openvino # without its telemetry
	touch $@
