"""Zero-copy access to the string views of a series, through the Arrow C stream interface. It needs no pyarrow."""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, PYFUNCTYPE, byref, c_char_p, c_int, c_int64, c_uint64, c_void_p

import numpy as np
import polars as pl

from emocell.arrays import Array

_Release = CFUNCTYPE(None, c_void_p)
_Getter = PYFUNCTYPE(c_int, c_void_p, c_void_p)
_get_capsule_pointer = PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _ArrowSchema(ctypes.Structure):
    _fields_ = (
        ("format", c_char_p),
        ("name", c_char_p),
        ("metadata", c_void_p),
        ("flags", c_int64),
        ("n_children", c_int64),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _ArrowArray(ctypes.Structure):
    _fields_ = (
        ("length", c_int64),
        ("null_count", c_int64),
        ("offset", c_int64),
        ("n_buffers", c_int64),
        ("n_children", c_int64),
        ("buffers", POINTER(POINTER(c_uint64))),
        ("children", c_void_p),
        ("dictionary", c_void_p),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _ArrowArrayStream(ctypes.Structure):
    _fields_ = (
        ("get_schema", _Getter),
        ("get_next", _Getter),
        ("get_last_error", c_void_p),
        ("release", _Release),
        ("private_data", c_void_p),
    )


def visit_string_views(series: pl.Series, visit: Callable[[slice, Array], None]) -> bool:
    """Call `visit(rows, views)` for each chunk of `series`. Return False if it cannot be exported as string views.

    `views` has shape (n_rows, 2) and dtype uint64, and is valid only during the call. The view of a null is arbitrary.
    """
    capsule = series.__arrow_c_stream__()  # its destructor releases the stream
    stream = _ArrowArrayStream.from_address(_get_capsule_pointer(capsule, b"arrow_array_stream"))
    schema = _ArrowSchema()
    if stream.get_schema(byref(stream), byref(schema)):
        return False
    has_views = schema.format == b"vu"
    schema.release(byref(schema))

    start = 0
    chunk = _ArrowArray()
    while has_views and not stream.get_next(byref(stream), byref(chunk)) and chunk.release:
        try:
            if chunk.length:
                views = np.ctypeslib.as_array(chunk.buffers[1], (chunk.offset + chunk.length, 2))
                visit(slice(start, start + chunk.length), views[chunk.offset :])
            start += chunk.length
        finally:
            chunk.release(byref(chunk))
    return bool(has_views and start == len(series))
