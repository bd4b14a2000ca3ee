import numpy as np
import pytest

from reticent.dp.participation import FixedOrder, Poisson, Separated
from reticent.dp.sampling import sampler

KEY = bytes(range(16))


@pytest.mark.parametrize(("rows", "stride"), [(1, 1), (10, 10), (23, 5), (100, 7)])
def test_a_fixed_order_has_each_row_in_exactly_one_accounted_pattern(rows, stride):
    order = FixedOrder(3 * stride, stride)
    batches = list(map(sampler(order, rows, KEY), range(order.steps)))
    (patterns,) = order.patterns()
    assert sum(map(len, batches)) == 3 * rows
    for row in range(rows):
        assert [step for step, batch in enumerate(batches) if row in batch] in patterns.tolist()


@pytest.mark.parametrize("rate", [0.02, 0.5, 0.9])
def test_poisson_takes_each_row_in_each_step_independently(rate):
    steps, rows = 4000, 12
    draw = sampler(Poisson(steps, rate), rows, KEY)
    present = np.array([np.bincount(draw(step), minlength=rows) for step in range(steps)])
    assert present.max() == 1
    assert present.mean(axis=0) == pytest.approx(rate, abs=4 * (rate * (1 - rate) / steps) ** 0.5)
    now_and_next = np.hstack([present[:-1], present[1:]])
    assert np.corrcoef(now_and_next.T) == pytest.approx(np.eye(2 * rows), abs=5 / steps**0.5)


def test_poisson_at_rate_one_takes_every_row():
    assert sorted(sampler(Poisson(1, 1.0), 4, KEY)(0)) == [0, 1, 2, 3]


@pytest.mark.parametrize("groups", [2, 3])
def test_cyclic_poisson_draws_from_one_fixed_group_a_step_at_the_accounted_rate(groups):
    steps, rows = 3000, 14
    rule = Poisson(steps, 0.2, groups)
    draw, release = sampler(rule, rows, KEY), rule.release(1)
    present = np.array([np.bincount(draw(step), minlength=rows) for step in range(steps)])
    shares = present.reshape(release.count, groups, rows).mean(axis=0)
    assert ((shares > 0).sum(axis=0) == 1).all()
    assert np.ptp((shares > 0).sum(axis=1)) <= 1
    assert shares.max(axis=0) == pytest.approx(release.sampling_rate, abs=2 / release.count**0.5)
    cycles = present.reshape(release.count, groups, rows).sum(axis=1)
    assert np.corrcoef(cycles.T) == pytest.approx(np.eye(rows), abs=5 / release.count**0.5)


@pytest.mark.parametrize(("stride", "separation"), [(1, 1), (7, 1), (7, 3), (7, 4), (7, 7), (8, 4)])
@pytest.mark.parametrize("rows", [8, 45])
def test_separated_sampling_reshuffles_and_keeps_the_accounted_rule(stride, separation, rows):
    rule = Separated(6 * stride, separation, 6)
    draw = sampler(rule, rows, KEY)
    batches = [draw(step) for step in range(rule.steps)]
    gaps = np.diff([[t for t, batch in enumerate(batches) if row in batch] for row in range(rows)])
    assert gaps.shape == (rows, 5)
    assert gaps.min() >= separation
    assert (gaps == stride).all() == (separation == stride)
    assert np.ptp([len(batch) for batch in batches]) <= 1
    assert all(np.array_equal(draw(t), batches[t]) for t in reversed(range(rule.steps)))


@pytest.mark.parametrize("rule", [FixedOrder(8, 4), Poisson(8, 0.25, 2), Separated(8, 2, 2)])
def test_batches_are_a_secret_of_the_key(rule):
    first, again, other = (set(sampler(rule, 400, key)(5)) for key in (KEY, KEY, bytes(16)))
    assert first == again
    assert len(first & other) < 60
