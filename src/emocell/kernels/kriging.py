"""Covariances, posterior means and posterior variances for kriging.

The hyperparameters are `nonlinear_weight`, the weight h of the exponential term of the covariance, and `decay_rate`,
the rate t at which that term decays with dissimilarity.

The matrix product does not use BLAS, whose threads would compete with the pool's and ignore `n_jobs`, and whose
rounding depends on the batch size.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from emocell.arrays import Array, FloatArray, as_readonly_array
from emocell.kernels.jit import HAS_AVX512, cgutils, fastmath_kernel, no_refcount_kernel
from emocell.kernels.simd import (
    INDEX_TYPE,
    emit_broadcast,
    emit_multiply_add,
    emit_vector_load,
    emit_vector_store,
    exp,
    unpack_arrays,
)

_PANEL_WIDTH = 32  # independent of the target, because a pickled model may be loaded on another CPU
_ROWS_PER_TILE = 4 if HAS_AVX512 else 2  # enough independent accumulators to hide the multiply-add latency


@no_refcount_kernel
def fill_covariances(
    grid_positions: FloatArray,
    table: FloatArray,
    nonlinear_weight: float,
    decay_rate: float,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Write (1 − h)·linear + 2h·exp(−t·(1 − similarity)) to `out`, of shape (n_designs, n_columns).

    `grid_positions`, of shape (n_designs, n_features), holds fractional row indices of `table`. The interpolated rows
    are summed over the features; the first half of that sum is the linear term, and the second half the similarity.
    `scratch` has the length of a row of `table`, 2 * n_columns.
    """
    column_count = out.shape[1]
    for i in range(grid_positions.shape[0]):
        for j in range(len(scratch)):
            scratch[j] = 0.0
        for position in grid_positions[i]:
            fraction = position - int(position)
            lower_row = table[int(position)]
            if fraction == 0.0:
                for j in range(len(scratch)):
                    scratch[j] += lower_row[j]
            else:
                upper_row = table[int(position) + 1]
                for j in range(len(scratch)):
                    scratch[j] += lower_row[j] + fraction * (upper_row[j] - lower_row[j])
        out_row = out[i]
        similarities = scratch[column_count:]
        for j in range(column_count):
            nonlinear_term = exp(decay_rate * (similarities[j] - 1))
            out_row[j] = (1 - nonlinear_weight) * scratch[j] + 2 * nonlinear_weight * nonlinear_term


@no_refcount_kernel
def add_pair_similarities(grid_indices: Array, table: FloatArray, out: FloatArray) -> None:
    """Add one feature's `table[grid_indices[row, i], grid_indices[column, i]]` to `out[row, column, i]`.

    `grid_indices` has shape (n_members, n_neighborhoods). Only the lower triangle, `column <= row`, is updated.
    """
    for row in range(grid_indices.shape[0]):
        for column in range(row + 1):
            row_indices = grid_indices[row]
            column_indices = grid_indices[column]
            totals = out[row, column]
            for i in range(len(totals)):
                totals[i] += table[row_indices[i], column_indices[i]]


@no_refcount_kernel
def solve_local_kriging(
    similarities: FloatArray, noise_variances: FloatArray, nonlinear_weight: float, decay_rate: float, out: FloatArray
) -> None:
    """Solve a batch of kriging systems, each predicting the last member of a neighbourhood from the others.

    The covariance is h·exp(−t·(1 − similarity)), plus (1 − h)·noise on the diagonal. `similarities` and `out` have
    shape (n_members, n_members, n_neighborhoods), so that each elimination step vectorises over the batch. On return,
    `out[-1, :-1]` holds the kriging weights and `out[-1, -1]` the posterior variances.
    """
    last = len(out) - 1
    batch_size = out.shape[2]
    for row in range(last + 1):
        for column in range(row + 1):
            entries = out[row, column]
            pair_similarities = similarities[row, column]
            for i in range(batch_size):
                entries[i] = nonlinear_weight * exp(decay_rate * (pair_similarities[i] - 1))
        for i in range(batch_size):
            out[row, row, i] += (1 - nonlinear_weight) * noise_variances[row, i]

    # LDLᵀ factorisation in place, with L below the diagonal and DLᵀ on and above it.
    for row in range(last + 1):
        for column in range(row + 1):
            entries = out[row, column]
            for k in range(column):
                left = out[row, k]
                right = out[k, column]
                for i in range(batch_size):
                    entries[i] -= left[i] * right[i]
            if column < row:
                transposed_entries = out[column, row]
                pivots = out[column, column]
                for i in range(batch_size):
                    transposed_entries[i] = entries[i]
                    entries[i] /= pivots[i]

    # Back substitution with Lᵀ turns the last row of L into the weights.
    for row in range(last - 1, 0, -1):
        for column in range(row):
            entries = out[last, column]
            left = out[row, column]
            right = out[last, row]
            for i in range(batch_size):
                entries[i] -= left[i] * right[i]


def pack_panels(eigenvectors: FloatArray) -> Array:
    """Split a matrix (n_cases, n_vectors) into zero-padded float32 panels (n_panels, n_cases, `_PANEL_WIDTH`)."""
    padded = np.pad(eigenvectors, [(0, 0), (0, -eigenvectors.shape[1] % _PANEL_WIDTH)])
    return as_readonly_array(padded.reshape(len(padded), -1, _PANEL_WIDTH).transpose(1, 0, 2), np.float32)


@intrinsic
def _multiply_tile(typing_context: Any, rows: Any, panel: Any, out: Any) -> Any:
    """Compute `out = rows @ panel` in float32 registers, for `_ROWS_PER_TILE` rows and `_PANEL_WIDTH` columns."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        row_array, panel_array, out_array = unpack_arrays(context, builder, signature, args)
        vector_type = ir.VectorType(ir.FloatType(), _PANEL_WIDTH)
        inner_size = builder.extract_value(row_array.shape, 1)
        accumulators = [cgutils.alloca_once_value(builder, vector_type(None)) for _ in range(_ROWS_PER_TILE)]
        with cgutils.for_range(builder, inner_size) as loop:
            panel_pointer = builder.gep(panel_array.data, [builder.mul(loop.index, INDEX_TYPE(_PANEL_WIDTH))])
            panel_row = emit_vector_load(builder, panel_pointer, vector_type, alignment=4)
            for row, accumulator in enumerate(accumulators):
                offset = builder.add(builder.mul(INDEX_TYPE(row), inner_size), loop.index)
                factor = emit_broadcast(builder, builder.load(builder.gep(row_array.data, [offset])), vector_type)
                builder.store(emit_multiply_add(builder, panel_row, factor, builder.load(accumulator)), accumulator)
        for row, accumulator in enumerate(accumulators):
            out_pointer = builder.gep(out_array.data, [INDEX_TYPE(row * _PANEL_WIDTH)])
            emit_vector_store(builder, builder.load(accumulator), out_pointer, alignment=4)

    return types.void(rows, panel, out), codegen


@fastmath_kernel
def fill_posteriors(
    covariances: FloatArray, weights: FloatArray, panels: Array, inverse_eigenvalues: FloatArray, out: FloatArray
) -> None:
    """Write the posterior means to `out[0]` and the explained variances to `out[1]`, each (n_designs, n_scales).

    For a row k of `covariances` and a scale s, the mean is k·`weights[s]`, and the explained variance is
    Σ_j `inverse_eigenvalues[s, j]`·(k·u_j)², where u_j are the eigenvectors in `panels` and the eigenvalues include the
    scale's noise. The projections k·u_j are computed in float32, which halves their cost and leaves the variance about
    five significant digits.
    """
    design_count = out.shape[1]
    case_count = panels.shape[1]
    covariances_float32 = np.zeros((design_count + -design_count % _ROWS_PER_TILE, case_count), np.float32)
    for i in range(design_count):
        target = covariances_float32[i]
        source = covariances[i]
        for j in range(case_count):
            target[j] = source[j]

    squared_projections = np.empty((len(covariances_float32), len(panels) * _PANEL_WIDTH), np.float32)
    tile = np.empty((_ROWS_PER_TILE, _PANEL_WIDTH), np.float32)
    for panel_index in range(len(panels)):
        for start in range(0, len(covariances_float32), _ROWS_PER_TILE):
            _multiply_tile(covariances_float32[start : start + _ROWS_PER_TILE], panels[panel_index], tile)
            for row in range(_ROWS_PER_TILE):
                squares = squared_projections[start + row, panel_index * _PANEL_WIDTH :]
                for j in range(_PANEL_WIDTH):
                    squares[j] = tile[row, j] * tile[row, j]

    for i in range(design_count):
        for scale_index in range(len(weights)):
            mean = 0.0
            for j in range(case_count):
                mean += covariances[i, j] * weights[scale_index, j]
            explained_variance = 0.0
            for j in range(inverse_eigenvalues.shape[1]):
                explained_variance += squared_projections[i, j] * inverse_eigenvalues[scale_index, j]
            out[0, i, scale_index] = mean
            out[1, i, scale_index] = explained_variance
