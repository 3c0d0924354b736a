"""Vectorisable `exp`, `log` and `erfc`, and the LLVM IR emitters that the intrinsics share.

A call into the C math library prevents a loop from vectorising, so the functions are polynomial approximations.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from emocell.kernels.jit import cgutils, inline_function

INDEX_TYPE = ir.IntType(64)

# Coefficients in ascending order of degree, fitted at Chebyshev nodes with the constraint p(0) = 1.
# fmt: off
_EXP_COEFFICIENTS = (  # exp(r) for |r| ≤ ln(2)/2
    1.0, 1.0000000000000013, 0.5000000000000001, 0.16666666666615648, 0.041666666666624164, 0.008333333367311603,
    0.0013888888917196719, 0.0001984119064754424, 2.4801521322368692e-05, 2.7632640675430236e-06,
    2.7620075879983367e-07,
)
_ERFC_ROOT_COEFFICIENTS = (  # erfc(x)^(−1/16) for 0 ≤ x ≤ 6; the polynomial is increasing for x > 6 too
    1.0, 0.07052369794360444, 0.04227553175058271, 0.009287796013286283, 0.00014901311038290158,
    0.00023233712031395693, 0.0001060376356516795, -3.295594795761398e-05, 3.5801142493400945e-06,
    3.833869858115559e-06, -2.2998523314664875e-06, 6.645325888666125e-07, -7.449167765910501e-08,
    -2.134359285319142e-08, 1.2304479690905787e-08, -2.958258295561799e-09, 4.1531506991723885e-10,
    -3.3147414074896606e-11, 1.1703507860980446e-12,
)
# fmt: on
_ATANH_COEFFICIENTS = tuple(2 / (2 * k + 1) for k in range(9))  # Taylor series of 2·atanh(s)/s in s²

_LN2 = math.log(2)
# Cody-Waite split of ln 2: the product of the high part and any float64 exponent is exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def unpack_arrays(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Return the structures, with `data` and `shape`, of the array arguments of an intrinsic, in order."""
    return [
        context.make_array(arg_type)(context, builder, arg)
        for arg_type, arg in zip(signature.args, args, strict=True)
        if isinstance(arg_type, types.Array)
    ]


def emit_vector_load(builder: Any, pointer: Any, vector_type: Any, alignment: int) -> Any:
    """Emit a load of one vector from an element pointer."""
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=alignment)


def emit_vector_store(builder: Any, vector: Any, pointer: Any, alignment: int) -> None:
    """Emit a store of one vector to an element pointer."""
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=alignment)


def emit_row_lookup(builder: Any, table: Any, index_pointer: Any, row_length: int) -> Any:
    """Emit the address of row `*index_pointer` of a C-contiguous table. The index is unsigned."""
    row_index = builder.zext(builder.load(index_pointer), INDEX_TYPE)
    return builder.gep(table, [builder.mul(row_index, INDEX_TYPE(row_length))])


def emit_broadcast(builder: Any, scalar: Any, vector_type: Any) -> Any:
    """Emit a vector with `scalar` in every lane."""
    vector = builder.insert_element(vector_type(None), scalar, INDEX_TYPE(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), vector_type.count)(None))


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a * b + c` for floating-point scalars or vectors, fused if the target has the instruction."""
    is_vector = isinstance(a.type, ir.VectorType)
    suffix = f"v{a.type.count}{a.type.element.intrinsic_name}" if is_vector else a.type.intrinsic_name
    function_type = ir.FunctionType(a.type, [a.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.{suffix}")
    return builder.call(function, [a, b, c])


@intrinsic
def count_trailing_zeros(typing_context: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero 64-bit `mask`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(mask), codegen


@intrinsic
def _multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_multiply_add(builder, *args)

    return types.float64(types.float64, types.float64, types.float64), codegen


@intrinsic
def _evaluate_polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Apply Horner's rule, unrolled. The odd and even terms form independent chains in x², which halves the latency."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x_value, coefficient_tuple = args
        x_squared = builder.fmul(x_value, x_value)
        constant, *higher_terms = (builder.extract_value(coefficient_tuple, k) for k in range(len(coefficients)))
        odd_sum, even_sum = (
            reduce(lambda total, term: emit_multiply_add(builder, total, x_squared, term), reversed(chain))
            for chain in (higher_terms[::2], higher_terms[1::2])
        )
        return emit_multiply_add(builder, emit_multiply_add(builder, even_sum, x_value, odd_sum), x_value, constant)

    return types.float64(types.float64, coefficients), codegen


@inline_function
def exp(x: float) -> float:
    """Return eˣ with a relative error of about 1e-15. The result is 0 for x < −708.8 and infinite for x > 709.4."""
    x = -709.0 if x < -709.0 else x
    x = 710.0 if x > 710.0 else x
    exponent = np.rint(x * (1 / _LN2))
    remainder = _multiply_add(exponent, -_LN2_LOW, _multiply_add(exponent, -_LN2_HIGH, x))
    # Adding 2⁵² puts the biased exponent in the low mantissa bits, and the shift moves it to the exponent field.
    power_of_two = np.int64(np.float64(exponent + (2.0**52 + 1023)).view(np.int64) << 52).view(np.float64)
    result: float = _evaluate_polynomial(remainder, _EXP_COEFFICIENTS) * power_of_two
    return result


@inline_function
def log(x: float) -> float:
    """Return ln x with a relative error below 1e-14."""
    is_subnormal = x < 2.0**-1022
    bits = np.float64(x * 2.0**54 if is_subnormal else x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)  # in [√½, √2)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    log_mantissa = s * _evaluate_polynomial(s * s, _ATANH_COEFFICIENTS)
    result: float = log_mantissa + _LN2 * (np.int32(exponent) - (54.0 if is_subnormal else 0.0))
    result = result if x < np.inf else x
    result = -np.inf if x == 0.0 else result
    return np.nan if x < 0.0 else result


@inline_function
def erfc(x: float) -> float:
    """Return erfc(x) for x ≥ 0 with an absolute error below 2e-14.

    The result is exactly 1 at 0 and non-increasing, but has no relative accuracy for x > 5.
    """
    root: float = _evaluate_polynomial(1e3 if x > 1e3 else x, _ERFC_ROOT_COEFFICIENTS)
    root *= root
    root *= root
    root *= root
    return 1.0 / (root * root)
