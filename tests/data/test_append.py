import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from emocell.data.append import append_array, append_frame


@given(st.lists(st.lists(st.integers(-(2**40), 2**40), min_size=1, max_size=4), min_size=1, max_size=6))
def test_appended_frames_equal_concatenation_when_dtypes_widen(batches):
    frame, *later_frames = [pl.Series("x", batch).shrink_dtype().to_frame() for batch in batches]
    for new_rows in later_frames:
        frame = append_frame(frame, new_rows)
    assert frame["x"].to_list() == [value for batch in batches for value in batch]


def test_two_appends_to_one_array_do_not_overwrite_each_other():
    array = append_array(np.array([1]), np.array([2]))
    first = append_array(array, np.array([3]))
    second = append_array(array, np.array([4]))
    assert np.shares_memory(array, first)
    assert first.tolist() == [1, 2, 3]
    assert second.tolist() == [1, 2, 4]
