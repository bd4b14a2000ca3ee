"""The native normal sampler against the normal distribution, far into its tails."""

import numpy as np
from scipy import special, stats

from reticent._native import fill_gaussian

KEY = bytes(range(16))


def samples(count, row=0, part=0, key=KEY, dtype=np.float64):
    out = np.empty(count, dtype)
    fill_gaussian(key, row, part, out)
    return out


def test_forty_million_samples_fit_the_curve_and_its_tails():
    edges = np.concatenate([[-np.inf], np.arange(-4.75, 4.8, 0.05), [np.inf]])
    counts = np.zeros(len(edges) - 1)
    for row in range(10):
        x = samples(4_000_000, row)
        counts += np.bincount(
            np.clip(x * 20 + 96, 0, len(counts) - 1).astype(int), minlength=len(counts)
        )
    expected = counts.sum() * np.diff(special.ndtr(edges))
    assert stats.chisquare(counts, expected).pvalue > 1e-3
    tails = np.abs(edges[1:] - 0.025) > 4
    assert abs(counts[tails].sum() - expected[tails].sum()) < 3.5 * expected[tails].sum() ** 0.5


def test_streams_are_independent_of_each_other_and_along_themselves():
    first = samples(1_000_001)
    others = [
        samples(1_000_000, 1),
        samples(1_000_000, 0, 1),
        samples(1_000_000, key=bytes(16)),
        first[1:],
    ]
    for other in others:
        for power in (1, 2):
            assert abs(np.corrcoef(first[:-1] ** power, other**power)[0, 1]) < 0.004


def test_a_stream_is_the_same_at_any_length_and_precision():
    long = samples(50_000)
    for count in (0, 1, 511, 513, 20_001):
        assert np.array_equal(samples(count), long[:count])
        assert np.array_equal(samples(count, dtype=np.float32), long[:count].astype(np.float32))
