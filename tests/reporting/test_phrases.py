import polars as pl
import pytest

import emocell as ec
from emocell.casebase import get_state
from emocell.plot.names import DisplayNames
from emocell.reporting.phrases import describe_level, describe_trend


def describe_feature(describer, column, values, argument, names=None):
    cases = get_state(ec.CaseBase(pl.DataFrame({column: values * 3}), features=[column])).cases
    return describer(DisplayNames.from_argument(names, cases), cases.schema.features[0], argument)


@pytest.mark.parametrize(
    ("column", "expected_yes", "expected_no"),
    [
        ("mouth", "have a mouth", "have no mouth"),
        ("antenna", "have an antenna", "have no antenna"),
        ("exposed_wires", "have exposed wires", "have no exposed wires"),
        ("has_lid", "have a lid", "have no lid"),
        ("furry", "are furry", "are not furry"),
        ("is_vegan", "are vegan", "are not vegan"),
        ("can_move", "can move", "cannot move"),
        ("does_it_fold", "fold", "do not fold"),
        ("industry", "are marked “industry”", "are not marked “industry”"),
    ],
)
@pytest.mark.parametrize("values", [[1, 0], ["yes", "no"]])
def test_flags(column, values, expected_yes, expected_no):
    assert [describe_feature(describe_level, column, values, value) for value in values] == [expected_yes, expected_no]


@pytest.mark.parametrize(
    ("column", "values", "level", "names", "expected"),
    [
        ("height_cm", [50, 100, 160, 190], ec.between(100, 160), None, "have a height of 100 to 160 cm"),
        ("height_cm", [50, 100, 160, 190], ec.between(100, 190), None, "have a height of 100 cm or more"),
        ("number_of_arms", [0, 1, 2], 1, None, "have 1 arm"),
        ("gears", [4, 5, 6], ec.between(5, 6), None, "have 5 or more gears"),
        ("price", ["low", "high"], "low", None, "have a low price"),
        ("radio", ["none", "stereo_fm"], "none", None, "have no radio"),
        ("radio", ["none", "stereo_fm"], "stereo_fm", None, "have “stereo fm” as their radio"),
        ("use", [["work", "play"], ["work"]], "play", None, "have “play” in their use"),
        ("k", ["d", "m"], "d", {("k", "d"): "is dark chocolate"}, "are dark chocolate"),
        ("k", ["d", "m"], "d", {"k": "body", "d": "slim"}, "have a slim body"),
        ("ind", [0, 1], 0, {"ind": "is sold commercially"}, "are not sold commercially"),
    ],
)
def test_levels(column, values, level, names, expected):
    assert describe_feature(describe_level, column, values, level, names) == expected


def test_trends():
    assert describe_feature(describe_trend, "shade", ["#102030", "#a0b0c0"], 1) == "have a shade with greater lightness"
    assert describe_feature(describe_trend, "height_cm", [1, 2, 3], 1) == "have a greater height"
    assert describe_feature(describe_trend, "number_of_legs", [1, 2, 3], -1) == "have fewer legs"


@pytest.mark.parametrize(
    ("names", "message"),
    [({"prise": "x"}, 'Did you mean "price"'), ({("price", "lo"): "x"}, 'no level "lo"'), (["price"], "must map")],
)
def test_invalid_names(names, message):
    with pytest.raises(ec.InputError, match=message):
        describe_feature(describe_level, "price", ["low", "high"], "low", names)
