# The tests of the CPU's kernels, of saving and of `fit` on other systems, emulated on x86-64 Linux.
# Python comes from conda-forge and the wheels from PyPI. `make test-arm TESTS=tests/ops` runs other tests.

.PHONY: test-arm test-windows

# test_machines.py repeats the kernels' tests for other processors, which `make test` does.
KERNELS := tests/backend --ignore tests/backend/cpu/codegen/test_machines.py

# QEMU compiles slowly, so the kernels run in float32, beside the conversions that 16-bit ones add to them.
# test_policy.py runs no kernel of its own, and starts many processes.
test-arm: TESTS = $(KERNELS) --ignore tests/backend/test_policy.py tests/training/test_fit.py \
	tests/saving/test_round_trips.py tests/saving/test_released_files.py -k "not float16 or test_rounding"
test-arm: .venv-arm/installed
	tests/emulated/arm-python $(PYTEST) $(TESTS) $(ARGS)

# test_separability.py imports `tokenizers`, which needs bcryptprimitives.dll. Wine 8 lacks that.
test-windows: TESTS = $(KERNELS) tests/saving tests/training --ignore tests/training/test_separability.py
test-windows: .venv-windows/installed
	tests/emulated/windows-python $(PYTEST) $(TESTS) $(ARGS)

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
