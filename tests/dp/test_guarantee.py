"""The reported ε, derived again from nothing but what a run hands to its optimizer."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism
from scipy.optimize import brentq
from scipy.stats import norm
from torch import nn
from torch.utils.data import TensorDataset

from reticent.dp import Trainer, plan
from reticent.dp import trainer as trainer_module
from reticent.dp.mechanisms import dense
from reticent.dp.randomness import WhiteNoise

ROWS, BATCH, EPOCHS, STEPS = 22, 5, 3, 15
EPSILON, DELTA, CLIP = 2.0, 1e-6, 0.7
FIXED = [{"mechanism": name, "sampling": "fixed"} for name in ("dense", "independent")]
POISSON = {"mechanism": "independent", "sampling": "poisson"}


class Impulses(WhiteNoise):
    """Z is the identity in the columns after the rows' own, and zero elsewhere."""

    def block(self, rows, part):
        return np.eye(rows.stop, self.width, ROWS, self.dtype)[rows, part]

    def row(self, row):
        return self.block(range(row, row + 1), slice(None))[0]


def released(width, **options):
    """Each step's noisy sum. Row i has a huge gradient on coordinate i, and none elsewhere."""
    model = nn.Linear(width, 1, bias=False)
    trainer = Trainer(
        model,
        torch.optim.SGD(model.parameters(), lr=0.1),
        TensorDataset(100 * torch.eye(ROWS, width)),
        loss=lambda model, batch: model(batch[0]),
        **{"epsilon": EPSILON, "delta": DELTA, "epochs": EPOCHS, "batch_size": BATCH} | options,
        clip=CLIP,
    )
    sums = [model.weight.grad[0].double().numpy() * BATCH for _ in trainer]
    return np.array(sums), trainer.guarantee


def gaussian_epsilon(mu):
    """Balle and Wang's exact curve (arXiv 1805.06530)."""

    def delta(epsilon):
        shift = epsilon / mu
        return norm.cdf(mu / 2 - shift) - math.exp(epsilon) * norm.cdf(-mu / 2 - shift)

    return brentq(lambda epsilon: delta(epsilon) - DELTA, 0, 100)


def worst_shift(contributions, covariance):
    """How many deviations one row can move the whole run."""
    precision = np.linalg.inv(covariance)
    return max(np.abs(precision * np.outer(c, c)).sum() for c in contributions.T) ** 0.5


@pytest.fixture
def impulses(monkeypatch):
    monkeypatch.setattr(trainer_module, "WhiteNoise", Impulses)


@pytest.mark.usefixtures("impulses")
@pytest.mark.parametrize("options", [*FIXED, {"plan": plan(STEPS, 3, "dense", momentum=0.9)}])
def test_impulse_response_gives_the_reported_epsilon(options):
    sums, guarantee = released(ROWS + STEPS, **options)
    contributions, response = sums[:, :ROWS], sums[:, ROWS:]
    assert contributions.sum(axis=0) == pytest.approx(EPOCHS * CLIP)
    mu = worst_shift(contributions, response @ response.T)
    assert guarantee.epsilon == pytest.approx(gaussian_epsilon(mu), rel=1e-4)
    assert guarantee.replacement_epsilon == pytest.approx(gaussian_epsilon(2 * mu), rel=1e-4)
    assert EPSILON * 0.9999 < guarantee.epsilon <= EPSILON


@pytest.mark.usefixtures("impulses")
def test_a_plan_for_another_stride_with_false_figures_is_accounted_afresh():
    foreign = plan(STEPS, 1, "dense", epsilon=8, delta=DELTA)
    foreign = dataclasses.replace(foreign, sensitivity=1e-3, noise_multiplier=1e-3)
    sums, guarantee = released(ROWS + STEPS, plan=foreign)
    mu = worst_shift(sums[:, :ROWS], sums[:, ROWS:] @ sums[:, ROWS:].T)
    assert guarantee.sensitivity > 2
    assert guarantee.epsilon == pytest.approx(gaussian_epsilon(mu), rel=1e-4)


@pytest.mark.usefixtures("impulses")
def test_poisson_run_gives_the_reported_epsilon():
    steps, rate = 200, BATCH / ROWS
    sums, guarantee = released(ROWS + steps, **POISSON, epochs=40)
    present, response = sums[:, :ROWS] / CLIP, sums[:, ROWS:]
    assert present == pytest.approx(present.round(), abs=1e-5)
    assert present.mean() == pytest.approx(rate, abs=6 * (rate / present.size) ** 0.5)
    assert present.sum(axis=1).std() > 1.3  # Not batches of a fixed size.
    assert response == pytest.approx(response[0, 0] * np.eye(steps))
    loss = from_gaussian_mechanism(response[0, 0], sensitivity=CLIP, sampling_prob=rate)
    derived = loss.self_compose(steps).get_epsilon_for_delta(DELTA)
    assert guarantee.epsilon == pytest.approx(derived, rel=1e-3)


@pytest.mark.parametrize("options", [*FIXED, POISSON])
def test_sampled_covariance_of_real_noise_gives_the_reported_epsilon(options, monkeypatch):
    width = 200_000
    monkeypatch.setattr(dense, "NOISE_BYTES", 4 * 4 * width)  # Four steps a block.
    noise, guarantee = released(ROWS + width, **options)
    noise = noise[:, ROWS:]
    precision = np.linalg.inv(noise @ noise.T / width)
    # A variance from 200,000 samples has a relative deviation of 0.3%: 2% is beyond six of them.
    if options is POISSON:
        identity = precision * (CLIP * guarantee.release.noise_multiplier) ** 2
        assert identity == pytest.approx(np.eye(STEPS), abs=0.02)
    else:
        stride = STEPS // EPOCHS
        contributions = CLIP * np.tile(np.eye(stride), (EPOCHS, 1))
        mu = worst_shift(contributions, np.linalg.inv(precision))
        assert gaussian_epsilon(mu) == pytest.approx(guarantee.epsilon, rel=0.02)
    # Parts of the stream that repeated each other would cancel in a difference of coordinates.
    assert len(np.unique(noise[:2].T, axis=0)) == width
