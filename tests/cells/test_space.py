import numpy as np
import polars as pl
import pytest

from emocell import EmotionalCell, InputError, InputWarning, Lexicon
from emocell.cells.space import check_scale_compatibility

pytestmark = pytest.mark.filterwarnings("error::emocell.InputWarning")


def make_cell(scale, axis="valence"):
    return EmotionalCell.from_moments({axis: np.mean(scale) + 1}, 1, ranges=scale)


@pytest.mark.parametrize(
    ("scale", "observed"),
    [((1, 9), (1, 9)), ((1, 9), (2.1, 7.8)), ((1, 9), (4, 8.5)), ((1, 7), (2.1, 6.2)), ((-3, 3), (-1.9, 2.2))],
)
def test_ratings_on_the_same_scale_are_compatible(scale, observed):
    assert check_scale_compatibility(make_cell(scale), ["arousal", "valence"], [(0, 100), observed]) is None


@pytest.mark.parametrize(
    ("scale", "observed"),
    [
        ((1, 9), (-3, 3)),
        ((1, 9), (-1.9, 2.2)),
        ((1, 9), (1, 7)),
        ((1, 9), (1.4, 4.6)),
        ((1, 9), (12, 80)),
        ((-3, 3), (2.1, 7.8)),
        ((-4, 4), (-3, 3)),
    ],
)
def test_different_scale_raises_until_rescaled(scale, observed):
    concept = ~make_cell(scale)
    with pytest.raises(InputError, match=r'concept.rescaled\({"valence": '):
        check_scale_compatibility(concept, ["valence"], [observed])
    check_scale_compatibility(
        concept.rescaled({"valence": (np.floor(observed[0]), np.ceil(observed[1]))}), ["valence"], [observed]
    )


@pytest.mark.parametrize(
    ("scale", "observed"),
    [
        ((1, 9), (1, 8)),  # 9 may be unused.
        ((1, 9), (1.8, 6.2)),
        ((1, 9), (3.2, 6.9)),  # These could be means on 1 to 7.
        ((1, 7), (3.2, 6.8)),  # These could be means on 1 to 9.
        ((-4, 4), (-2.1, 2.2)),
    ],
)
def test_inconclusive_range_warns_until_the_scale_is_confirmed(scale, observed):
    with pytest.warns(InputWarning, match=f"may differ.*If the survey's scale is {scale[0]} to {scale[1]} too"):
        check_scale_compatibility(make_cell(scale), ["valence"], [observed])
    check_scale_compatibility(make_cell(scale).rescaled(scale), ["valence"], [observed])


def test_cell_without_scale_bounds_must_be_near_the_ratings():
    check_scale_compatibility(EmotionalCell.from_moments({"valence": 2.5}, 1), ["valence"], [(-1.5, 1.8)])
    check_scale_compatibility(EmotionalCell.fit([5, 6, 7]), ["valence"], [(1, 7)])
    for observed in [(-3, 3), (-1.5, 1.8)]:
        with pytest.raises(InputError, match="ranges="):
            check_scale_compatibility(EmotionalCell.from_moments({"valence": 7}, 1), ["valence"], [observed])


def test_axes_are_matched_by_name_and_can_be_renamed():
    with pytest.raises(InputError, match="rename="):
        check_scale_compatibility(make_cell((1, 9)), ["pleasant"], [(-3, 3)])
    renamed = make_cell((1, 9)).rescaled({"pleasant": (-3, 3)}, rename={"valence": "pleasant"})
    assert (renamed.axes, renamed.ranges) == (("pleasant",), ((-3, 3),))


def test_rescaling_preserves_memberships_and_probability_mass():
    norms = pl.DataFrame({"word": ["a", "b"], "v_mean": [2, 7], "v_sd": [1, 2], "a_mean": [3, 4], "a_sd": [2, 1]})
    lexicon = Lexicon.from_norms(norms, ranges=(1, 9))
    points = np.random.default_rng(0).uniform(1, 9, (30, 2))
    for subject in (lexicon, lexicon["a"], lexicon["a"].very() | make_cell((1, 9), "a")):
        np.testing.assert_allclose(
            subject.rescaled((-3, 3)).membership(0.75 * (points - 5)), subject.membership(points)
        )
    np.testing.assert_allclose(lexicon.rescaled({"v": (0, 16)}).centre_logpdf, lexicon.centre_logpdf - np.log(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_cell((1, 9)) & make_cell((-3, 3)), "one scale"),
        (lambda: make_cell((1, 9)).distance(make_cell((1, 7))), "one scale"),
        (lambda: make_cell((1, 9)).rescaled({"valance": (0, 1)}), 'Did you mean "valence"'),
        (lambda: make_cell((1, 9)).rescaled((3, -3)), "low <= high"),
        (lambda: EmotionalCell.fit([5, 6, 7]).rescaled((0, 1)), "ranges="),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
