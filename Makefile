# `make quickstart` and `make test` need only python3. EXTRAS takes any of: cuda cuda12 tpu gcs tfds onnx.
# uv finds or fetches the Python of .python-version, which is 3.14 because Grain has no build for 3.15 yet.
PYTHON ?= $(shell cat .python-version)
EXTRAS ?=
VENV ?= .venv
UV := .tools/bin/uv

.PHONY: quickstart test test-fast lint setup test-long test-peers peers

quickstart: setup
	$(VENV)/bin/python main.py --config=configs/quickstart.py $(ARGS)

test: setup
	$(VENV)/bin/pytest -n 2 --dist loadfile $(ARGS)

test-fast: setup
	$(VENV)/bin/pytest -n 2 --dist loadfile -m "not slow and not long and not peers" $(ARGS)

lint: setup
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

# Twenty kills, ImageNet's networks at full width, and R3GAN's learning.
test-long: setup
	$(VENV)/bin/pytest -m long $(ARGS)

# Against torch-fidelity, timm, transformers and prdc.
test-peers: peers
	.venv-peers/bin/pytest -m peers -s tests/peers $(ARGS)

# --inexact leaves the extras of an earlier call in place. The lock leaves accelerator runtimes to jax's own pins.
setup: $(UV)
	UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --quiet --frozen --inexact --compile-bytecode --python $(PYTHON) $(EXTRAS:%=--extra %)
	$(if $(filter cuda,$(EXTRAS)),$(UV) pip install --no-config --python $(VENV) 'jax[cuda13]')
	$(if $(filter cuda12,$(EXTRAS)),$(UV) pip install --no-config --python $(VENV) 'jax[cuda12]')
	$(if $(filter tpu,$(EXTRAS)),$(UV) pip install --no-config --python $(VENV) 'jax[tpu]')

# PyTorch gets an environment of its own, since its CUDA libraries would displace JAX's.
peers: $(UV)
	test -d .venv-peers || $(UV) venv --quiet --seed --python $(PYTHON) .venv-peers
	.venv-peers/bin/pip install --quiet torch torchvision
	$(UV) pip install --quiet --python .venv-peers --editable . pytest prdc timm torch-fidelity transformers

# Debian's Python can come with pip but without venv, or the other way round.
$(UV):
	(python3 -m venv .tools && .tools/bin/pip install --quiet uv) || (rm -rf .tools && python3 -m pip install --quiet --target .tools uv)
