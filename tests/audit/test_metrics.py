import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score, roc_curve

from reticent.audit.metrics import auc, roc, true_positive_rate

SCORES = st.lists(st.integers(0, 8), min_size=2, max_size=30).map(np.array)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(SCORES, SCORES, st.integers(1, 20))
def test_the_figures_equal_scikit_learns_ties_and_all(members, others, copies):
    others = np.append(np.tile(others, copies), 9)
    truth, scores = [1] * len(members) + [0] * len(others), np.append(members, others)
    assert auc(members, others).value == pytest.approx(roc_auc_score(truth, scores))
    false, true, _ = roc_curve(truth, scores, drop_intermediate=False)
    assert true_positive_rate(members, others).value == pytest.approx(true[false <= 0.01].max())


@pytest.mark.parametrize("decimals", [0, 6])
def test_the_thinned_curve_lies_on_the_whole_one_and_keeps_its_area(decimals):
    members, others = np.random.default_rng(0).normal([[1], [0]], 1, (2, 2000)).round(decimals)
    curve = roc(members, others)
    whole = {(np.mean(others >= t), np.mean(members >= t)) for t in (*members, *others, np.inf)}
    assert set(zip(curve.fpr, curve.tpr, strict=True)) <= whole
    assert (curve.fpr[0], curve.tpr[0], curve.fpr[-1], curve.tpr[-1]) == (0, 0, 1, 1)
    assert len(curve.fpr) <= 170
    assert np.trapezoid(curve.tpr, curve.fpr) == pytest.approx(auc(members, others).value, abs=2e-3)


@pytest.mark.parametrize("count", [50, 1500])
def test_the_intervals_cover_the_truth(count):
    rng, area, rate = np.random.default_rng(0), norm.cdf(2**-0.5), norm.sf(norm.isf(0.01) - 1)
    samples = [(rng.normal(1, 1, count), rng.normal(0, 1, count)) for _ in range(200)]
    areas = [auc(*sample) for sample in samples]
    rates = [true_positive_rate(*sample) for sample in samples[:40]]
    assert 0.9 < np.mean([one.low <= area <= one.high for one in areas]) < 0.99
    assert np.mean([one.low <= rate <= one.high for one in rates]) >= 0.95
    assert (rates[0].low > 0.01) == (count == 1500)
