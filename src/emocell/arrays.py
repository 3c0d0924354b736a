"""Array type aliases, and the normalisation of kernel inputs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

MAX_MAGNITUDE = 1e150  # The square of a smaller number is finite.


def as_readonly_array(values: ArrayLike, dtype: DTypeLike = np.float64) -> Array:
    """Return a read-only, C-contiguous view of `values`, copying only if necessary.

    Numba compiles a kernel again for each dtype, layout and read-only flag, so all kernel inputs pass through here.
    """
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view
