import math

import pytest

from reticent.dp.accounting import Release, calibrate, composed_epsilon, default_delta
from reticent.errors import InputError


@pytest.mark.parametrize(
    ("epsilon", "single", "amplified"),
    [(1, 4.22468, 2.05583), (2, 2.23048, 1.24574)],
)
def test_multipliers_match_the_reference_and_never_overspend(epsilon, single, amplified):
    for shape, expected in (Release(1), single), (Release(1, 0.01, 2000), amplified):
        release = calibrate(shape, epsilon, 1e-6)
        assert release.noise_multiplier == pytest.approx(expected, rel=1e-4)
        assert epsilon * (1 - 1e-4) < composed_epsilon([release], 1e-6) <= epsilon


@pytest.mark.parametrize("rate", [1, 1 - 1e-9])
def test_replacement_and_composition_by_both_accountants(rate):
    release = Release(2.23048, rate)
    assert composed_epsilon([release], 1e-6, replacement=True) == pytest.approx(4.32, abs=0.005)
    assert composed_epsilon([release, release], 1e-6) == pytest.approx(2.93, abs=0.01)


def test_earlier_releases_and_their_failure_are_paid_for():
    earlier = Release(10, failure=4e-6)
    rest = calibrate(Release(1), 1, 5e-6, (earlier,))
    assert (10**-2 + rest.noise_multiplier**-2) ** -0.5 == pytest.approx(4.22468, rel=1e-5)
    with pytest.raises(InputError, match="already use up"):
        calibrate(Release(1), 0.1, 5e-6, (earlier,))


def test_one_release_without_noise_voids_the_guarantee():
    assert composed_epsilon([Release(5), Release(0)], 1e-6) == math.inf


def test_default_delta_is_well_below_one_over_the_rows():
    assert (default_delta(50), default_delta(100_000)) == (1e-5, 1e-6)
