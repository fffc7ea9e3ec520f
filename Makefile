# Every target sets up what it needs. It takes only make and Python 3.11 or later.
PYTHON ?= python3
# A version for uv to find or download, or a path.
PYTHON_3_12 ?= 3.12
TORCH := torch==2.13.0
# PyTorch stays out of the lock, where it would bring several gigabytes of CUDA libraries.
LOCKED_EXTRAS := $(addprefix --extra ,webgpu openvino nn browser hub ship examples)
BIN := .venv/bin
READY := .venv/.ready
UV := .tools/uv/bin/uv
NODE_PACKAGES := typescript@7.1.2 @types/node@20.19.43 vite@8.4.6
# Each file stays in one process, since its tests share models and browsers.
IN_PARALLEL := --numprocesses 2 --dist loadfile
IN_BROWSERS := $(wildcard tests/test_*browser*.py) tests/test_chromium_faults.py
FROM_TORCH := $(wildcard tests/test_torch*.py tests/test_ship*.py)
IN_PACKAGES := tests/test_published_packages.py
ON_GPUS := gpu bounds regressions wpt_conformance timeline dynamic host_data onnx_session onnx_io_binding eager functions nn
ON_OPENVINO := wpt_conformance bounds regressions timeline lifetimes dynamic host_data onnx_session onnx_io_binding eager functions nn cache saving kv_cache fuzz_graphs
ON_ISOLATED := wpt_conformance timeline lifetimes dynamic host_data onnx_session onnx_io_binding eager functions nn cache saving kv_cache

export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export WEBNN_VITE := $(CURDIR)/.tools/node/node_modules/.bin/vite

.PHONY: demo test test-browser test-torch test-packages test-webgpu test-cuda test-openvino test-isolated test-lowest fuzz soak lint lint-js torch format docs bench bench-browser bench-ship lock clean

demo: $(READY)
	$(BIN)/python examples/semantic_search.py

test: $(READY)
	$(BIN)/python -m pytest -q $(IN_PARALLEL) $(addprefix --ignore ,$(IN_BROWSERS) $(FROM_TORCH) $(IN_PACKAGES))

# It needs a Chromium with WebNN in WEBNN_CHROME, and one without and Firefox on PATH. `.ci/run` installs them.
test-browser: $(READY) .tools/node/.ready
	$(BIN)/python -m pytest -q $(IN_PARALLEL) $(IN_BROWSERS)

# PyTorch's models in Python, and shipped to the browsers that test-browser needs.
test-torch: torch .tools/node/.ready
	$(BIN)/python -m pytest -q $(IN_PARALLEL) $(FROM_TORCH)

# Published packages with our InferenceSession patched in. They have an environment of their own.
test-packages: .tools/packages/.ready
	.tools/packages/bin/python -m pytest -q $(IN_PACKAGES)

.tools/packages/.ready: tests/packages/requirements.lock .tools/uv/.ready
	$(UV) venv --quiet --clear --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --requirement $< --editable .
	@touch $@

# Some tests compare with PyTorch. It is large, so they are skipped until this installs it.
torch: $(READY)
	$(BIN)/python -m pip install --quiet --constraint requirements.lock $(TORCH) sentence-transformers==6.3.0

# It needs a GPU, or a software driver: see docs/devices.md.
test-webgpu: $(READY)
	WEBNN_TEST_DEVICES=webgpu $(BIN)/python -m pytest -q $(patsubst %,tests/test_%.py,webgpu $(ON_GPUS))

# It needs an NVIDIA GPU, and onnxruntime-gpu in .venv: see docs/devices.md.
test-cuda: $(READY)
	WEBNN_TEST_DEVICES=cuda $(BIN)/python -m pytest -q $(patsubst %,tests/test_%.py,$(ON_GPUS))

# OpenVINO takes 30 ms to compile any graph, so tests/test_differential.py is left to a run by hand: see docs/openvino.md.
test-openvino: $(READY)
	WEBNN_TEST_DEVICES=openvino $(BIN)/python -m pytest -q --numprocesses 2 -k openvino $(patsubst %,tests/test_%.py,$(ON_OPENVINO))

test-isolated: $(READY)
	WEBNN_TEST_DEVICES=cpu-isolated $(BIN)/python -m pytest -q -k cpu-isolated $(patsubst %,tests/test_%.py,$(ON_ISOLATED))

# Two checks are left out, since they describe the locked version of onnx: its node tests, and the page of its operators.
test-lowest: .tools/uv/.ready
	$(UV) venv --quiet --clear --python $(PYTHON) .tools/lowest
	$(UV) pip install --quiet --python .tools/lowest --resolution lowest-direct --only-binary :all: $(LOCKED_EXTRAS) -r pyproject.toml
	$(UV) pip install --quiet --python .tools/lowest --group dev --editable .
	.tools/lowest/bin/python -m pytest -q $(IN_PARALLEL) $(addprefix --ignore ,tests/test_onnx_node_suite.py $(FROM_TORCH) $(IN_PACKAGES)) \
		--deselect 'tests/test_examples.py::test_generated_pages_are_up_to_date[docs/onnx-operators.md]'

fuzz: $(READY)
	WEBNN_FUZZ=$${WEBNN_FUZZ:-2000} $(BIN)/python -m pytest -q --timeout 0 tests/test_fuzz_*.py

soak: $(READY)
	$(BIN)/python benchmarks/soak.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# It needs Node.js and npm.
lint-js: $(READY) .tools/node/.ready
	$(BIN)/python tests/javascript/check.py .tools/node/node_modules

.tools/node/.ready: Makefile
	npm install --silent --prefix $(@D) $(NODE_PACKAGES)
	@touch $@

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(READY)
	$(BIN)/python docs/generate.py

# The peers and their models take 8 GB in .tools. One row needs espeak-ng and one Python 3.12, or is not measured.
bench: .tools/bench/.ready .tools/models/zoo/.ready .tools/pywebnn/.ready
	.tools/bench/bin/python benchmarks/run.py

bench-browser: $(READY) .tools/models/.ready
	$(BIN)/python benchmarks/browser.py

bench-ship: torch .tools/models/.ready
	$(BIN)/python benchmarks/pipelines.py

.tools/bench/.ready: requirements.lock
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement requirements.lock $(TORCH) matplotlib onnxruntime-genai
	$(@D)/bin/python -m pip install --quiet --no-deps --editable .
	@touch $@

.tools/models/.ready: benchmarks/make_models.py
	$(PYTHON) -m venv .tools/builder
	.tools/builder/bin/python -m pip install --quiet $(TORCH) onnx onnx-ir onnxruntime-genai transformers
	.tools/builder/bin/python benchmarks/make_models.py $(@D)
	@touch $@

.tools/models/zoo/.ready: .tools/models/.ready benchmarks/make_zoo.py $(wildcard benchmarks/zoo*.py)
	.tools/builder/bin/python -m pip install --quiet --constraint requirements.lock onnxruntime onnxscript psutil sympy
	.tools/builder/bin/python benchmarks/make_zoo.py $(@D)
	@touch $@

# PYENV_VERSION lets uv see a Python 3.12 that pyenv has installed but not selected.
.tools/pywebnn/.ready: .tools/uv/.ready
	-PYENV_VERSION=3.12 $(UV) venv --quiet --clear --seed --python $(PYTHON_3_12) $(@D) \
		&& $(@D)/bin/python -m pip install --quiet pywebnn && touch $@

.tools/uv/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	@touch $@

lock: .tools/uv/.ready
	$(UV) pip compile --quiet pyproject.toml $(LOCKED_EXTRAS) --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --output-file requirements.lock
	$(UV) pip compile --quiet pyproject.toml tests/packages/requirements.in --constraint requirements.lock --universal \
		--python-version 3.11 --no-annotate --custom-compile-command "make lock" --output-file tests/packages/requirements.lock

clean:
	rm -rf .venv .tools .mypy_cache .pytest_cache .ruff_cache

$(READY): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "webnn needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@
