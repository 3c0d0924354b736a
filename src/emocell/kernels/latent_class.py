"""The E and M steps of latent class analysis.

The class is the last dimension of each table, so that one vector addition updates `CLASS_LANES` classes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from emocell.arrays import Array, FloatArray
from emocell.kernels.jit import kernel
from emocell.kernels.simd import emit_vector_load, emit_vector_store, exp, log, unpack_arrays

CLASS_LANES = 4
"""The class dimension of a table is padded to a multiple of this."""

_ROWS_PER_BLOCK = 256
_MIN_LOG_RATIO = -200.0  # avoids subnormal numbers, which are slow


@intrinsic
def _add_vector(typing_context: Any, target: Any, target_offset: Any, source: Any, source_offset: Any) -> Any:
    """Add `CLASS_LANES` elements of `source` to `target`, at flat offsets. LLVM does not vectorise so short a loop."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target_array, source_array = unpack_arrays(context, builder, signature, args)
        vector_type = ir.VectorType(ir.DoubleType(), CLASS_LANES)
        target_pointer = builder.gep(target_array.data, [args[1]])
        source_pointer = builder.gep(source_array.data, [args[3]])
        total = builder.fadd(
            emit_vector_load(builder, target_pointer, vector_type, alignment=8),
            emit_vector_load(builder, source_pointer, vector_type, alignment=8),
        )
        emit_vector_store(builder, total, target_pointer, alignment=8)

    return types.void(target, types.intp, source, types.intp), codegen


@kernel
def compute_responsibilities(
    flat_bin_indices: Array,
    log_probabilities: FloatArray,
    log_priors: FloatArray,
    responsibilities: FloatArray,
    log_likelihoods: FloatArray,
) -> None:
    """Write the posterior class probabilities and the log likelihood of each row.

    The shapes are: `flat_bin_indices` (n_features, n_rows), `log_probabilities` (n_bins, n_padded_classes),
    `log_priors` (n_classes,), `responsibilities` (n_classes, n_rows) and `log_likelihoods` (n_rows,).
    """
    class_count = len(log_priors)
    padded_class_count = log_probabilities.shape[1]
    logits = np.empty((_ROWS_PER_BLOCK, padded_class_count))
    max_logits = np.empty(_ROWS_PER_BLOCK)
    totals = np.empty(_ROWS_PER_BLOCK)
    for start in range(0, flat_bin_indices.shape[1], _ROWS_PER_BLOCK):
        row_count = min(_ROWS_PER_BLOCK, flat_bin_indices.shape[1] - start)
        stop = start + row_count
        logits[:] = 0.0
        for first_class in range(0, padded_class_count, CLASS_LANES):
            for feature_index in range(flat_bin_indices.shape[0]):
                bin_indices = flat_bin_indices[feature_index, start:stop]
                for i in range(row_count):
                    table_offset = bin_indices[i] * padded_class_count + first_class
                    _add_vector(logits, i * padded_class_count + first_class, log_probabilities, table_offset)

        # Softmax and log-sum-exp over the classes.
        max_logits[:] = -np.inf
        totals[:] = 0.0
        for k in range(class_count):
            out = responsibilities[k, start:stop]
            for i in range(row_count):
                out[i] = logits[i, k] + log_priors[k]
                max_logits[i] = max(max_logits[i], out[i])
        for k in range(class_count):
            out = responsibilities[k, start:stop]
            for i in range(row_count):
                out[i] = exp(max(out[i] - max_logits[i], _MIN_LOG_RATIO))
                totals[i] += out[i]
        for k in range(class_count):
            out = responsibilities[k, start:stop]
            for i in range(row_count):
                out[i] /= totals[i]
        out = log_likelihoods[start:stop]
        for i in range(row_count):
            out[i] = max_logits[i] + log(totals[i])


@kernel
def accumulate_class_counts(flat_bin_indices: Array, responsibilities: FloatArray, counts: FloatArray) -> None:
    """Add each row's responsibilities to its bins in `counts`, of shape (n_bins, n_padded_classes)."""
    padded_class_count = counts.shape[1]
    row_responsibilities = np.zeros(padded_class_count)
    for i in range(flat_bin_indices.shape[1]):
        for k in range(len(responsibilities)):
            row_responsibilities[k] = responsibilities[k, i]
        for first_class in range(0, padded_class_count, CLASS_LANES):
            for feature_index in range(flat_bin_indices.shape[0]):
                table_offset = flat_bin_indices[feature_index, i] * padded_class_count + first_class
                _add_vector(counts, table_offset, row_responsibilities, first_class)
