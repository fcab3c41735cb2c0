# Each target sets up the virtual environment that it needs, and renews it when pyproject.toml changes.

PYTHON ?= python3
EXTRAS ?=
ARGS ?=

comma := ,
SUFFIX := $(if $(EXTRAS),-$(subst $(comma),-,$(EXTRAS)))
DEMO := .venv$(SUFFIX)
TEST := .venv-test$(SUFFIX)
TEST_EXTRAS := audio,datasets,images,plots,sklearn,text
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all test-peers test-nvrtc lint reference notebooks clean

# Trains a character GPT. `EXTRAS=cuda13` or `cuda12` runs it on a GPU, and `ARGS="--text FILE"` on your own text.
demo: $(DEMO)/ready
	$(if $(findstring cuda,$(EXTRAS)),MILA_DEVICE=$${MILA_DEVICE:-cuda}) $(DEMO)/bin/python examples/char_gpt.py $(ARGS)

# On a machine with a GPU, add `EXTRAS=cuda13` or `cuda12`, or hide the GPU with `CUDA_VISIBLE_DEVICES=`.
test: $(TEST)/ready
	$(TEST)/bin/python $(PYTEST) tests --ignore tests/peers --ignore tests/nvrtc $(ARGS)

test-all: test test-peers

# What needs Keras, PyTorch, ONNX Runtime, a notebook kernel, MPI or the Hugging Face Hub. It runs on the CPU.
test-peers: .venv-dev/ready
	CUDA_VISIBLE_DEVICES= PATH="$(CURDIR)/.venv-dev/bin:$$PATH" python $(PYTEST) tests/peers $(ARGS)

# Compiles every CUDA kernel, which needs no GPU.
test-nvrtc: .venv-nvrtc/ready
	.venv-nvrtc/bin/python $(PYTEST) tests/nvrtc $(ARGS)

lint: .venv-dev/ready
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

# Writes docs/reference.md from the docstrings, and the tables in docs/keras.md from a comparison with Keras.
reference: .venv-dev/ready
	.venv-dev/bin/python docs/reference.py
	KERAS_BACKEND=jax .venv-dev/bin/python docs/missing.py

# Runs the notebooks, and stores their outputs in them.
notebooks: .venv-dev/ready
	PATH="$(CURDIR)/.venv-dev/bin:$$PATH" jupyter execute --inplace examples/*.ipynb

clean:
	rm -rf .venv .venv-* dist

$(DEMO)/ready: INSTALL = --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
$(TEST)/ready: INSTALL = --editable ".[$(TEST_EXTRAS),hashing$(if $(EXTRAS),$(comma)$(EXTRAS))]" --group test
.venv-dev/ready: INSTALL = --editable ".[audio,datasets,hashing,images,mpi,onnx,plots,tensorboard,text]" --group dev
.venv-dev/ready: INSTALL_ALONE = --group keras-hub
.venv-nvrtc/ready: INSTALL = --editable ".[cuda12]" --group test

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet "pip>=25.1"
	$*/bin/python -m pip install --quiet $(INSTALL)
	$(if $(INSTALL_ALONE),$*/bin/python -m pip install --quiet --no-deps $(INSTALL_ALONE))
	touch $@

include tests/emulated/targets.mk
