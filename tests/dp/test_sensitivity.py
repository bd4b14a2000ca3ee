import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reticent.dp import plan
from reticent.dp.accounting import Release, composed_epsilon
from reticent.dp.mechanisms.banded import Banded
from reticent.dp.mechanisms.dense import Dense
from reticent.dp.mechanisms.series import lower_toeplitz
from reticent.dp.participation import FixedOrder, Poisson, Separated
from reticent.dp.sensitivity import general_sensitivity, toeplitz_sensitivity
from reticent.errors import InputError

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 1000).map(np.random.default_rng)


@st.composite
def separations(draw):
    steps = draw(st.integers(1, 11))
    most = draw(st.integers(1, min(steps, 4)))
    return Separated(steps, draw(st.integers(1, -(-steps // most))), most)


def over_every_schedule(c, rule):
    """Exact for vector gradients wherever the columns' products are not negative."""
    sizes = range(1, rule.most_participations + 1)
    every = itertools.chain(*(itertools.combinations(range(rule.steps), size) for size in sizes))
    allowed = (steps for steps in every if (np.diff(steps) >= rule.separation).all())
    return max(np.linalg.norm(c[:, steps].sum(axis=1)) for steps in allowed)


@quick
@given(st.integers(1, 8), st.integers(1, 3), st.integers(1, 14), seeds)
def test_sensitivity_bounds_the_worst_vector_gradients_found(size, stamps, stride, rng):
    stamp = rng.normal(size=(size + 2, size))
    c = np.kron(np.eye(stamps), stamp)
    bound = general_sensitivity(stamp.T @ stamp, FixedOrder(size * stamps, stride))
    for first in range(min(stride, size * stamps)):
        columns = c[:, first::stride]
        gradients = rng.normal(size=(columns.shape[1], 4))
        for _ in range(30):
            gradients = columns.T @ columns @ gradients
            gradients /= np.linalg.norm(gradients, axis=1, keepdims=True)
        assert np.linalg.norm(columns @ gradients) <= bound * (1 + 1e-9)


@quick
@given(st.integers(1, 8), st.integers(1, 4), st.integers(1, 14), seeds)
def test_sensitivity_is_exact_for_non_negative_stamps(size, stamps, stride, rng):
    stamp = rng.exponential(size=(size, size))
    c = np.kron(np.eye(stamps), stamp)
    exact = max(np.linalg.norm(c[:, first::stride].sum(axis=1)) for first in range(stride))
    order = FixedOrder(size * stamps, stride)
    assert general_sensitivity(stamp.T @ stamp, order) == pytest.approx(exact)


def test_sensitivity_is_not_the_maximum_over_signs():
    c = np.array([[2, 1, 1], [1, 2, -1], [1, -1, 2]]) / 24**0.5
    reached = np.linalg.norm(c @ np.array([[2, 1], [2, -1], [1, 2]]) / 5**0.5)
    assert reached == pytest.approx(1.0488, abs=1e-4)
    assert reached <= general_sensitivity(c.T @ c, FixedOrder(3, 1)) == pytest.approx(1.125**0.5)


@quick
@given(separations(), seeds)
def test_a_decreasing_toeplitz_has_the_sensitivity_of_its_worst_schedule(rule, rng):
    coefficients = np.sort(rng.uniform(size=rng.integers(1, rule.steps + 1)))[::-1]
    exact = over_every_schedule(lower_toeplitz(coefficients, rule.steps), rule)
    assert toeplitz_sensitivity(coefficients, rule) == pytest.approx(exact)


@pytest.mark.parametrize("coefficients", [[1, 0, 0, 1, 0, 0], [1, 0, -1]])
def test_a_toeplitz_whose_earliest_schedule_is_not_the_worst_is_refused(coefficients):
    rule, c = Separated(6, 2, 2), lower_toeplitz(np.array(coefficients, float), 6)
    assert np.linalg.norm(c[:, 0] + c[:, 2]) < over_every_schedule(c, rule)
    with pytest.raises(InputError, match="non-negative and non-increasing"):
        toeplitz_sensitivity(np.array(coefficients, float), rule)


@quick
@given(separations(), seeds)
def test_any_banded_c_has_the_sensitivity_of_its_heaviest_schedule(rule, rng):
    bands = rng.integers(1, rule.separation + 1)
    inside = np.add.outer(range(bands), range(rule.steps)) < rule.steps
    banded = Banded(rule.steps, rng.normal(size=inside.shape) * inside)
    c = banded.encoder(rule.steps)
    assert banded.sensitivity(rule) == pytest.approx(over_every_schedule(c, rule))
    stride = rule.separation
    in_order = max(np.linalg.norm(c[:, first::stride]) for first in range(stride))
    assert banded.sensitivity(FixedOrder(rule.steps, stride)) == pytest.approx(in_order)
    sampled = Poisson(rule.steps, 0.01, groups=bands)
    assert banded.sensitivity(sampled) == pytest.approx(np.linalg.norm(c, axis=0).max())


@pytest.mark.parametrize("rule", [FixedOrder(12, 3), Separated(12, 3, 2), Poisson(12, 0.1, 3)])
def test_bands_wider_than_the_separation_are_refused(rule):
    with pytest.raises(InputError, match="only 3 apart"):
        plan(12, 3, "banded", bands=4).factorization.sensitivity(rule)


@pytest.mark.parametrize("name", ["dense", "fft", "tree", "blt"])
def test_only_a_banded_c_is_amplified(name):
    with pytest.raises(InputError):
        plan(12, 3, name).factorization.sensitivity(Poisson(12, 0.25, 4))


@pytest.mark.parametrize("name", ["dense", "fft", "tree"])
def test_full_matrices_hold_for_a_fixed_stride_only(name):
    with pytest.raises(InputError, match="fixed order only"):
        plan(12, 3, name).factorization.sensitivity(Separated(12, 4, 3))


def test_a_stride_off_by_one_is_a_different_sensitivity():
    found = plan(64, 4, "dense", epsilon=2, delta=1e-6)
    shifted = found.factorization.sensitivity(FixedOrder(64, 15))
    assert composed_epsilon([Release(found.noise_multiplier / shifted)], 1e-6) > 2.3


@pytest.mark.parametrize(
    "name", ["dense", "banded", "toeplitz", "blt", "fft", "tree", "independent"]
)
def test_sensitivity_covers_every_epoch(name):
    found = plan(24, 4, name)
    c = found.encoder()
    in_all = max(np.linalg.norm(c[:, first::6].sum(axis=1)) for first in range(6))
    assert found.sensitivity * (1 + 1e-9) >= in_all > 1.3 * np.linalg.norm(c, axis=0).max()


def test_sensitivity_is_that_of_the_columns_and_not_of_the_rows():
    c = np.array([[1.0, 0], [3, 2]])
    assert Dense(2, 1, None, c).sensitivity(FixedOrder(2, 2)) == pytest.approx(10**0.5)
    c = plan(64, 4, "dense").encoder()
    order = FixedOrder(64, 16)
    assert general_sensitivity(c.T @ c, order) == pytest.approx(1)
    assert general_sensitivity(c @ c.T, order) > 1.05
