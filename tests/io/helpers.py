from emocell.casebase import get_state


def decode_cases(base):
    """Return the stored products of `base` as a frame."""
    cases = get_state(base).cases
    return cases.decode_rows(slice(None), tuple(cases.frame.columns))
