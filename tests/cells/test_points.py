import os
import signal

import numpy as np
import polars as pl
import pytest

from emocell import EmotionalCell


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_table_of_points_is_read_in_a_forked_child(tmp_path):
    table = pl.DataFrame({"word": ["calm", "wild", "dull"], "valence": [6, 4, 2]})
    table.write_csv(tmp_path / "points.csv")
    cell = EmotionalCell.from_moments({"valence": 5}, 1)
    expected = cell.membership(table)
    process_id = os.fork()
    if process_id == 0:
        exit_code = 1
        try:
            signal.alarm(120)  # Ends the child if Polars deadlocks.
            sources = table, tmp_path / "points.csv"
            exit_code = int(not all(np.array_equal(cell.membership(source), expected) for source in sources))
        finally:
            os._exit(exit_code)
    assert os.waitpid(process_id, 0)[1] == 0
