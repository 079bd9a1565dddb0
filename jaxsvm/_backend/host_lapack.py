"""LAPACK for the NumPy backend. NumPy's own would widen float32, and has no triangular solve."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np


@cache
def _potrf(dtype: np.dtype) -> Callable[..., None]:
    """From SciPy's C interface, since its Python one would keep every other thread waiting."""
    from scipy.linalg import cython_lapack

    capsule = cython_lapack.__pyx_capi__["spotrf" if dtype == np.float32 else "dpotrf"]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    name = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)


@cache
def _trtrs(dtype: np.dtype) -> Callable[..., Any]:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs("trtrs", dtype=dtype)


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The factor in the upper triangle, or NaN. LAPACK sees the transpose, as it reads columns."""
    factor, side, failed = np.array(matrix, order="C"), ctypes.c_int(len(matrix)), ctypes.c_int()
    if factor.size:
        size = ctypes.byref(side)
        _potrf(factor.dtype)(b"L", size, factor.ctypes.data, size, ctypes.byref(failed))
    return np.full_like(factor, np.nan) if failed.value else factor


def solve_triangular(factor: np.ndarray, right: np.ndarray, transpose: bool) -> np.ndarray:
    """See `Backend.solve_triangular`."""
    if not right.size:
        return right
    return _trtrs(factor.dtype)(factor.T, right.T, lower=True, trans=not transpose)[0].T
