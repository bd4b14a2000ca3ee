"""How well an attack's scores tell members from non-members, with confidence intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats
from sklearn.metrics import roc_curve

FALSE_POSITIVE_RATE = 0.01
ERROR_RATE = 0.05  # The intervals are at 95%.

Scores = NDArray[np.float64]

_ROC_POINTS = 40


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Roc:
    """Points of a ROC curve from (0, 0) to (1, 1): the shares accused wrongly, and caught."""

    fpr: tuple[float, ...]
    tpr: tuple[float, ...]


def auc(members: Scores, others: Scores, error_rate: float = ERROR_RATE) -> Estimate:
    """The chance that a member outscores a non-member. DeLong's interval, taken on the logit."""
    beaten, beating = _share_below(others, members), _share_below(members, others)
    deviation = np.sqrt(beaten.var(ddof=1) / len(members) + beating.var(ddof=1) / len(others))
    value = float(beaten.mean())
    inner = np.clip(value, 1e-6, 1 - 1e-6)
    reach = stats.norm.isf(error_rate / 2) * deviation / (inner * (1 - inner))
    low, high = special.expit(special.logit(inner) + np.array([-reach, reach]))
    return Estimate(value, min(float(low), value), max(float(high), value))


def true_positive_rate(members: Scores, others: Scores, error_rate: float = ERROR_RATE) -> Estimate:
    """The share of members above a threshold that at most 1% of non-members pass.

    The interval is conservative. Half of the error rate goes to exact bounds on the threshold, by
    order statistics, and half to Clopper-Pearson bounds on the share above those.
    """
    # The threshold that lets k non-members pass is at k + 1.
    thresholds = np.concatenate([[np.inf], np.sort(others)[::-1], [-np.inf]])
    passing = stats.binom(len(others), FALSE_POSITIVE_RATE)
    fewest, most = int(passing.ppf(error_rate / 4)), int(passing.isf(error_rate / 4))

    def caught(place: int) -> "stats._result_classes.BinomTestResult":
        return stats.binomtest(int((members > thresholds[place]).sum()), len(members))

    level = 1 - error_rate / 2
    return Estimate(
        float(caught(int(FALSE_POSITIVE_RATE * len(others)) + 1).statistic),
        float(caught(fewest).proportion_ci(level).low),
        float(caught(most + 1).proportion_ci(level).high),
    )


def roc(members: Scores, others: Scores) -> Roc:
    """Thinned out, and densest where few are accused wrongly, since an attack matters there."""
    fpr, tpr, _ = roc_curve(
        np.repeat([True, False], [len(members), len(others)]), np.concatenate([members, others])
    )
    wanted = [0, *np.geomspace(1 / len(others), 1, _ROC_POINTS), *np.linspace(0, 1, _ROC_POINTS)]
    below = np.searchsorted(fpr, wanted, "right") - 1
    # Both ends of each stretch, which keeps the corners that tied scores make.
    kept = np.unique([0, *below, *np.minimum(below + 1, len(fpr) - 1)])
    return Roc(tuple(fpr[kept].round(5).tolist()), tuple(tpr[kept].round(5).tolist()))


def _share_below(sample: Scores, values: Scores) -> Scores:
    """For each value, the share of the sample below it. A tie counts half."""
    ordered = np.sort(sample)
    below = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return below / (2 * len(sample))
