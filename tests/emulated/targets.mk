# The tests of the CPU's kernels, of saving and of `fit` on other systems, emulated on x86-64 Linux.
# Python comes from conda-forge and the wheels from PyPI. `TESTS` chooses other files or folders.

.PHONY: test-arm test-windows

TESTS ?= tests/backend tests/saving tests/training
# It repeats the kernels' tests for other processors, which `make test` has done.
LEFT_OUT := --ignore tests/backend/cpu/codegen/test_machines.py

test-arm: .venv-arm/installed
	tests/emulated/arm-python $(PYTEST) $(TESTS) $(LEFT_OUT) $(ARGS)

# Wine 8 lacks bcryptprimitives.dll, without which `tokenizers` does not load.
test-windows: LEFT_OUT += --ignore tests/training/test_separability.py
test-windows: .venv-windows/installed
	tests/emulated/windows-python $(PYTEST) $(TESTS) $(LEFT_OUT) $(ARGS)

need = @command -v $(1) > /dev/null || { echo "$(1) is missing. Install $(2)." >&2; exit 1; }
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge
# Unlike pip, uv can choose for another system. `hashing` is left out, since pyfarmhash has no wheels for these two.
WHEELS := .venv-uv/bin/uv pip install --quiet --editable ".[$(TEST_EXTRAS)]" --group test
.venv-uv/ready: INSTALL = uv

.venv-arm/installed: .venv-uv/ready
	$(call need,qemu-aarch64-static,the package qemu-user-static)
	$(call need,micromamba,it from https://mamba.readthedocs.io)
	rm -rf $(@D)
	$(CONDA) python=3.12 libstdcxx sysroot_linux-aarch64=2.28 --platform linux-aarch64 --prefix "$(CURDIR)/$(@D)"
	$(WHEELS) --python-version 3.12 --python-platform aarch64-manylinux_2_28 --target $(@D)/lib/python3.12/site-packages
	touch $@

# A later Python calls CopyFile2 and WMI, which crash Wine 8.
.venv-windows/installed: .venv-uv/ready
	$(call need,wine,the packages wine and wine64)
	$(call need,micromamba,it from https://mamba.readthedocs.io)
	rm -rf $(@D)
	CONDA_OVERRIDE_WIN=10 $(CONDA) python=3.11 --platform win-64 --prefix "$(CURDIR)/$(@D)"
	$(WHEELS) --python-version 3.11 --python-platform x86_64-pc-windows-msvc --target $(@D)/Lib/site-packages
	touch $@
