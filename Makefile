PYTHON ?= python3
DIST ?= dist
DATA ?= ../shared/data
BIN := .venv/bin
LOCK := tools/requirements.lock
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint $(LOCK)
# Makes the sdist, and the wheel from that.
BUILD := $(BIN)/uv build --quiet --python $(BIN)/python --out-dir $(DIST)
KERNELS := $(wildcard edgerecog/kernels/*.py edgerecog/kernels/source/*.py)

.PHONY: demo test test-training lint parameters peers baseline wheel wheel-arm64 debs test-debs test-naming lock

demo: .venv/installed
	$(BIN)/edgerecog demo

test: .venv/installed .venv/tools
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: .venv/installed .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# The neural matchers that tools/evaluation/baselines and tools/benchmarks measure against. It downloads PyTorch.
peers: .venv/installed .venv/tools build/torch/installed
	build/torch/bin/python -m tools.evaluation.baselines.export build/peers

# Commit b077501, which tools/benchmarks measure against.
baseline: .venv/installed .venv/tools
	$(PYTHON) -m venv build/baseline
	build/baseline/bin/pip install --quiet --disable-pip-version-check --constraint $(LOCK) \
		git+file://$(CURDIR)@b077501

# Trains each detection network for two steps on synthetic photos. It downloads PyTorch.
test-training: build/torch/installed
	build/torch/bin/python -m tools.training.smoke_test
	build/torch/bin/python -m tools.training.train_color_classifier $(DATA)/locator-train build/color.onnx --steps 20
	build/torch/bin/python -m tools.evaluation.baselines.export build/peers MobileNetV3-S

build/torch/installed: tools/requirements-torch.txt
	$(PYTHON) -m venv build/torch
	build/torch/bin/pip install --quiet --disable-pip-version-check --requirement tools/requirements-torch.txt
	touch $@

# Regenerates models/cohort.npy and models/parameters.json. Each step uses the results of those before it.
# The cohort is built twice, because annealing needs a cohort, whose Z-norm offsets depend on the tuning.
parameters: .venv/installed
	$(BIN)/python -m tools.training.record_models
	$(BIN)/python -m tools.training.fit_detector_coefficients $(DATA)
	$(BIN)/python -m tools.training.build_cohort $(DATA)/locator-train
	$(BIN)/python -m tools.training.anneal_defaults $(DATA)
	$(BIN)/python -m tools.training.build_cohort $(DATA)/locator-train
	$(BIN)/python -m tools.training.calibrate $(DATA)
	$(BIN)/python -m tools.training.anneal_baseline $(DATA)

# Tests the name suggestions with the real SigLIP 2. It downloads PyTorch, and 1.5 GB of weights.
test-naming:
	$(PYTHON) -m venv build/torch
	build/torch/bin/pip install --quiet --disable-pip-version-check --requirement tools/requirements-torch.txt \
		--requirement tools/requirements-dev.txt --editable '.[naming]'
	build/torch/bin/pytest tests/naming/real_model.py

wheel: .venv/tools
	$(BUILD)

# Needs lld, which links for any machine.
wheel-arm64: .venv/tools
	EDGERECOG_MACHINE=aarch64 $(BUILD)

# For bookworm and trixie, on arm64 and amd64.
debs: .venv/installed wheel wheel-arm64
	$(BIN)/python -m tools.packaging $(DIST)

# Needs root, and what .ci/run installs.
test-debs: .venv/installed wheel wheel-arm64
	$(BIN)/python -m tools.packaging $(DIST) --try

# The extra `naming` is left out, because it brings PyTorch.
lock: .venv/tools
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra systemd --extra tune pyproject.toml tools/requirements-dev.txt --output-file $(LOCK)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Installing compiles the kernels.
.venv/installed: pyproject.toml $(LOCK) $(KERNELS) | $(BIN)/pip
	$(INSTALL) --editable '.[tune]'
	touch $@

.venv/tools: tools/requirements-dev.txt $(LOCK) | $(BIN)/pip
	$(INSTALL) --requirement tools/requirements-dev.txt
	touch $@
