"""Preconditioned conjugate gradients for many right-hand sides at once. SciPy's `cg` takes only one."""

from collections.abc import Callable

import numpy as np

from emocell.arrays import FloatArray

_MAX_ITERATIONS = 200


def solve_conjugate_gradient(
    multiply: Callable[[FloatArray], FloatArray], rhs: FloatArray, diagonal: FloatArray, tolerance: float
) -> FloatArray:
    """Solve `multiply(x) = rhs` for each column of `rhs`, with the Jacobi preconditioner `diagonal`.

    The iteration stops when every residual's norm is within `tolerance` times its initial value.
    """
    solution = np.zeros_like(rhs)
    residual = rhs.copy()
    direction = residual / diagonal
    squared_norm = initial_squared_norm = _dot_columns(residual, direction)
    for _ in range(_MAX_ITERATIONS):
        if np.all(squared_norm <= tolerance**2 * initial_squared_norm):
            break
        product = multiply(direction)
        step_size = squared_norm / np.maximum(_dot_columns(direction, product), 1e-300)
        solution += step_size * direction
        residual -= step_size * product
        preconditioned = residual / diagonal
        previous_squared_norm = squared_norm
        squared_norm = _dot_columns(residual, preconditioned)
        direction = preconditioned + squared_norm / np.maximum(previous_squared_norm, 1e-300) * direction
    return solution


def _dot_columns(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->j", left, right))
