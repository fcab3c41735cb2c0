"""Conversions and polynomial approximations, over their whole range."""

import math

import numpy as np
import pytest

import mila
from mila import dtypes, ops


@pytest.mark.parametrize("dtype", dtypes.HALVES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_16_bit_conversions_match_numpy(dtype, device):
    every = np.arange(1 << 16, dtype="uint16").view(dtypes.NUMPY[dtype])
    wide = every.astype("float32")
    np.testing.assert_array_equal(ops.cast(ops.convert_to_tensor(every, dtype), "float32"), wide)
    ties = (wide[:-1].astype("float64") / 2 + wide[1:] / 2).astype("float32")
    values = np.concatenate(
        [wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([65520, 3.4e38])]
    )
    rounded = ops.cast(ops.convert_to_tensor(values), dtype).numpy()
    np.testing.assert_array_equal(rounded.astype("float32"), values.astype(every.dtype).astype("float32"))


@pytest.mark.parametrize("name", ["exp", "tanh", "erf"])
def test_float32_functions_are_right_to_a_few_last_places(name, device):
    tiny = np.geomspace(1e-30, 1, 1000)
    x = np.concatenate([np.linspace(-86, 88.7, 20_001), np.linspace(-5, 5, 20_001), tiny, -tiny]).astype("float32")
    np.testing.assert_allclose(getattr(ops, name)(x), np.vectorize(getattr(math, name))(x.astype("float64")), rtol=5e-7)
    extremes = getattr(ops, name)(np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30]))
    np.testing.assert_array_equal(extremes, [np.nan, *([np.inf, 0] if name == "exp" else [1, -1]) * 2])


@pytest.mark.parametrize(("name", "lowest", "highest"), [("expm1", -100, 88.7), ("log", 0, 3e38), ("log1p", -1, 3e38)])
def test_so_are_those_that_are_near_zero_or_have_a_domain(name, lowest, highest, device):
    sizes = np.geomspace(1e-44 if name == "log" else 1e-30, 3e38, 40_001)
    x = np.concatenate([sizes, -sizes, 1 + sizes, 1 - sizes, sizes - 1, np.linspace(-5, 5, 40_001)]).astype("float32")
    x = x[(x > lowest) & (x < highest)]
    np.testing.assert_allclose(getattr(ops, name)(x), getattr(np, name)(x.astype("float64")), rtol=5e-7)
    extremes = np.float32([np.nan, -np.nan, np.inf, -np.inf, -1e30, -2, 0, lowest])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(getattr(ops, name)(extremes), getattr(np, name)(extremes), rtol=5e-7)


@pytest.mark.parametrize("size, allowed", [(64, True), (512, True), (512, False)])
def test_only_large_products_on_a_gpu_use_tf32(size, allowed, device):
    mila.config.set_tf32(allowed)
    a, b = np.random.default_rng(0).standard_normal((2, size, size), "float32")
    exact = a.astype("float64") @ b
    error = np.linalg.norm(ops.matmul(a, b).numpy() - exact) / np.linalg.norm(exact)
    rounds = device == "cuda" and allowed and size == 512 and mila.backend.get_context().architecture >= 80
    assert 1e-4 < error < 1e-3 if rounds else error < 1e-6
