"""cuBLASLt's descriptors live on the host, so its bindings can be held against the library and its header."""

import ctypes
import re
from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_header_directory

from mila.backend.cuda.runtime import cublas_lt as lt

PREFIXES = {"MatmulDesc": "MATMUL_DESC", "MatrixLayout": "MATRIX_LAYOUT", "MatmulPreference": "MATMUL_PREF"}
ARGUMENTS = {"MatmulDesc": (68, 0), "MatrixLayout": (0, 3, 4, 3), "MatmulPreference": ()}


@pytest.fixture(scope="module")
def header():
    return Path(find_nvidia_header_directory("cublas"), "cublasLt.h").read_text(encoding="utf-8")


def test_the_numbers_are_those_of_the_header(header):
    ours = {f"EPILOGUE_{name}": bit for name, bit in lt.EPILOGUE_BITS.items() if name != "AUX"}
    for kind, prefix in PREFIXES.items():
        ours |= {f"{prefix}_{name.upper()}": number for name, (number, _) in lt._ATTRIBUTES[kind].items()}
    stated = {name: int(number) for name, number in re.findall(r"CUBLASLT_(\w+) = (\d+),", header)}
    assert ours.items() <= stated.items()


@pytest.mark.parametrize("name", lt._PARAMETERS)
def test_a_function_has_the_parameters_of_the_header(header, name):
    stated = re.search(rf"CUBLASWINAPI\s+cublasLt{name}\((.+?)\);", header, re.DOTALL)[1]
    assert len(lt._function(name).argtypes) == len(stated.split(","))


@pytest.mark.parametrize("kind", PREFIXES)
def test_the_library_gives_back_each_attribute_at_its_size(kind):
    descriptor, get = lt.Descriptor(kind, *ARGUMENTS[kind]), lt._library()[f"cublasLt{kind}GetAttribute"]
    for name, (number, ctype) in lt._ATTRIBUTES[kind].items():
        descriptor.set(**{name: 1})
        value, written = ctype(), ctypes.c_size_t()
        status = get(
            descriptor, number, ctypes.byref(value), ctypes.c_size_t(ctypes.sizeof(value)), ctypes.byref(written)
        )
        assert (status, value.value, written.value) == (0, 1, ctypes.sizeof(value)), name


def test_a_failure_names_the_function_and_the_status():
    with pytest.raises(RuntimeError, match="cublasLtMatmulDescCreate failed with CUBLAS_STATUS_INVALID_VALUE"):
        lt._function("MatmulDescCreate")(None, 68, 0)
