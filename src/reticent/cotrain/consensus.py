"""Rules that turn the sites' votes into one label a pool row."""

import numpy as np

from reticent.cotrain.messages import UNLABELLED, Labels, compact


def majority(votes: Labels, classes: int) -> Labels:
    """The class with the most votes, from `votes[site, row]`. A tie stays unlabelled."""
    rows = np.arange(votes.shape[1])
    counts = np.zeros((len(rows), classes), dtype=np.int32)
    for labels in votes:
        counts[rows, labels] += 1
    leaders = counts == counts.max(axis=1, keepdims=True)
    return compact(np.where(leaders.sum(axis=1) == 1, counts.argmax(axis=1), UNLABELLED), classes)
