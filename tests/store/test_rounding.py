from hypothesis import given, settings
from hypothesis import strategies as st

from reticent.store.rounding import budget_text, rounded_up


def test_a_guarantee_is_never_printed_better_than_it_is():
    assert budget_text(10.004, 1.234e-6) == "ε = 10.01, δ = 1.24e-06"
    assert budget_text(1.99997, 1e-5 + 1e-5 + 1e-5) == "ε = 2, δ = 3e-05"


@settings(derandomize=True)
@given(st.floats(1e-30, 1e9))
def test_rounding_goes_up_by_less_than_the_last_digit(value):
    assert value * (1 - 1e-11) <= float(rounded_up(value)) <= value * 1.001
