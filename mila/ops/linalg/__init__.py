"""Linear algebra on matrices, or on stacks of them. Results are at least float32.

The host computes solutions and factors, in float64. A matrix with a NaN or an infinity gives NaN.
"""

from mila.ops.linalg.factors import cholesky, cholesky_inverse, lu_factor, qr
from mila.ops.linalg.norms import norm
from mila.ops.linalg.spectra import eigh, lstsq, matrix_rank, pinv, svd
from mila.ops.linalg.systems import det, inv, matrix_power, solve, solve_triangular

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "det",
    "eigh",
    "inv",
    "lstsq",
    "lu_factor",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
]
