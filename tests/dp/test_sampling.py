import numpy as np
import pytest

from reticent.dp.participation import FixedOrder, Poisson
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
