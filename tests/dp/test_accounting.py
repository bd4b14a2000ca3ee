import math

import pytest

from reticent.dp.accounting import Release, calibrate, composed_epsilon, default_delta
from reticent.dp.participation import Poisson
from reticent.errors import InputError


@pytest.mark.parametrize(
    ("epsilon", "single", "amplified"),
    [(1, 4.22468, 2.05583), (2, 2.23048, 1.24574), (4, 1.19352, 0.87073), (8, 0.65294, 0.67418)],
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


def test_cyclic_poisson_is_accounted_at_the_rate_within_a_group():
    shape = Poisson(2000, 0.01, groups=10).release(1)
    assert (shape.sampling_rate, shape.count) == (pytest.approx(0.1), 200)
    assert calibrate(shape, 2, 1e-6).noise_multiplier == pytest.approx(3.348, abs=5e-4)
    too_little = calibrate(Release(1, 0.01, 200), 2, 1e-6).noise_multiplier
    true_release = Poisson(2000, 0.01, groups=10).release(too_little)
    assert composed_epsilon([true_release], 1e-6) == pytest.approx(15.9, abs=0.05)


def test_a_last_partial_cycle_counts_as_a_whole_one():
    assert Poisson(2001, 0.01, groups=10).release(1).count == 201


def test_groups_too_small_to_fill_a_batch_are_refused():
    assert Poisson(100, 1 / 49, groups=49).release(1).sampling_rate == pytest.approx(1)
    with pytest.raises(InputError, match="at most 49 bands"):
        Poisson(100, 1 / 49, groups=50)
