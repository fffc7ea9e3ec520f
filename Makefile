# Every target sets up what it needs. It takes only make and Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
ON_WEBGPU := webgpu wpt_conformance timeline dynamic host_data onnx_session eager functions nn

export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test test-webgpu lint format docs bench lock clean

demo: $(READY)
	$(BIN)/python examples/semantic_search.py

test: $(READY)
	$(BIN)/python -m pytest -q

# It needs a GPU, or a software driver: see docs/devices.md.
test-webgpu: $(READY)
	WEBNN_TEST_DEVICES=webgpu $(BIN)/python -m pytest -q $(patsubst %,tests/test_%.py,$(ON_WEBGPU))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(READY)
	$(BIN)/python docs/generate.py

bench: $(READY)
	$(BIN)/python benchmarks/run.py

lock:
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet uv
	.tools/bin/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock

clean:
	rm -rf .venv .tools .mypy_cache .pytest_cache .ruff_cache

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "webnn needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@
