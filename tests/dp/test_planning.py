import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reticent.dp import plan
from reticent.dp.participation import FixedOrder
from reticent.dp.workloads import Workload
from reticent.errors import InputError

# Optima found by JAX Privacy 2.0.
DENSE = [
    (16, 1, 0.0, 0.0, 1.689404),
    (64, 1, 0.0, 0.0, 2.099856),
    (64, 4, 0.0, 0.0, 4.407853),
    (64, 4, 0.9, 0.0, 25.568132),
    (64, 4, 0.95, 0.25, 37.585141),
    (120, 6, 0.0, 0.0, 6.140549),
    (120, 6, 0.9, 0.0, 40.540483),
    (120, 6, 0.95, 0.25, 65.332727),
    (500, 20, 0.0, 0.0, 16.576729),
]
quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def simulated(workload):
    """A, by running SGD on each unit gradient."""
    velocity = position = np.zeros(workload.steps)
    positions = []
    for rate, gradient in zip(workload.rates(), np.eye(workload.steps), strict=True):
        velocity = workload.momentum * velocity + gradient
        position = position + rate * velocity
        positions.append(position)
    return np.array(positions)


@pytest.mark.parametrize(("steps", "epochs", "momentum", "cooldown", "rmse"), DENSE)
def test_dense_reaches_the_reference_optimum(steps, epochs, momentum, cooldown, rmse):
    found = plan(steps, epochs, "dense", momentum=momentum, cooldown=cooldown)
    assert found.rmse == pytest.approx(rmse, rel=1e-4)
    assert found.rmse * (1 - 1e-4) <= found.rmse_lower_bound <= rmse + 1e-6


@quick
@given(st.integers(1, 30), st.integers(1, 30), st.floats(0, 0.99), st.floats(0, 1))
def test_a_plans_figures_follow_from_its_encoder(steps, epochs, momentum, cooldown):
    epochs = min(epochs, steps)
    stride = math.ceil(steps / epochs)
    for mechanism in ("independent", "dense"):
        found = plan(steps, epochs, mechanism, momentum=momentum, cooldown=cooldown)
        c = found.encoder()
        x = c.T @ c
        sensitivity = max(np.abs(x[i::stride, i::stride]).sum() for i in range(stride)) ** 0.5
        decoder = simulated(found.workload) @ np.linalg.inv(c)
        assert np.array_equal(c, np.tril(c))
        assert found.sensitivity == pytest.approx(sensitivity)
        assert found.rmse == pytest.approx(sensitivity * np.linalg.norm(decoder) / steps**0.5)
    assert found.rmse_lower_bound == pytest.approx(found.rmse, rel=1e-4)


@quick
@given(st.integers(1, 12), st.integers(1, 14), st.integers(0, 1000))
def test_sensitivity_bounds_the_worst_vector_gradients_found(steps, stride, seed):
    rng = np.random.default_rng(seed)
    c = np.tril(rng.normal(size=(steps, steps)))
    bound = FixedOrder(steps, stride).sensitivity(c)
    for first in range(min(stride, steps)):
        columns = c[:, first::stride]
        gradients = rng.normal(size=(columns.shape[1], 4))
        for _ in range(30):
            gradients = columns.T @ columns @ gradients
            gradients /= np.linalg.norm(gradients, axis=1, keepdims=True)
        assert np.linalg.norm(columns @ gradients) <= bound * (1 + 1e-9)


def test_sensitivity_is_not_the_maximum_over_signs():
    c = np.array([[2, 1, 1], [1, 2, -1], [1, -1, 2]]) / 24**0.5
    reached = np.linalg.norm(c @ np.array([[2, 1], [2, -1], [1, 2]]) / 5**0.5)
    assert 1.04 < reached <= FixedOrder(3, 1).sensitivity(c) == pytest.approx((9 / 8) ** 0.5)


def test_cooldown_falls_linearly_over_the_last_steps():
    assert Workload(10, cooldown=0.35).rates() == pytest.approx([1] * 8 + [0.525, 0.05])


@pytest.mark.parametrize(
    ("steps", "epochs", "rmse"), [(2000, 20, 141.457), (10_000, 10, 223.618), (100_000, 10, 707.11)]
)
def test_independent_noise_has_the_closed_form_error(steps, epochs, rmse):
    found = plan(steps, epochs, "independent", epsilon=2, delta=1e-6)
    assert found.rmse == pytest.approx(rmse, rel=1e-5)
    assert found.noise_multiplier == pytest.approx(2.23048, rel=1e-5)


@pytest.mark.parametrize(
    ("steps", "epochs", "epsilon", "chosen"),
    [(64, 4, 8, ("dense", "fixed")), (64, 16, 0.5, ("independent", "poisson"))],
)
def test_auto_takes_the_least_noisy_candidate(steps, epochs, epsilon, chosen):
    best = plan(steps, epochs, epsilon=epsilon, delta=1e-6)
    assert (best.mechanism, best.sampling) == chosen
    assert len(best.rejected) == 2
    assert all(best.error < other.noise_multiplier * other.rmse for other in best.rejected)


def test_auto_leaves_out_dense_for_a_long_run():
    assert plan(50_000, 10).mechanism == "independent"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps"),
        ({"steps": 10**12}, "steps"),
        ({"steps": 20_000, "mechanism": "dense"}, "at most 10,000"),
        ({"epochs": 17}, "Epochs"),
        ({"momentum": 1}, "Momentum"),
        ({"cooldown": math.nan}, "cooldown"),
        ({"mechanism": "best"}, "no mechanism 'best'"),
        ({"sampling": "shuffle"}, "no sampling 'shuffle'"),
        ({"sampling": "poisson"}, "Give both"),
        ({"epsilon": 1}, "both"),
        ({"epsilon": 0, "delta": 1e-5}, "Epsilon"),
        ({"epsilon": math.nan, "delta": 1e-5}, "Epsilon"),
        ({"epsilon": 1, "delta": 0}, "Delta"),
        ({"mechanism": "dense", "sampling": "poisson", "epsilon": 1, "delta": 1e-5}, "not private"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        plan(**{"steps": 16, "epochs": 2} | options)
