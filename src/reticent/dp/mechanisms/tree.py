"""Binary-tree aggregation with Honaker's decoders, as in arXiv 2211.06530.

C has a row for each non-empty node, the leaves first. The `full` decoder reads every node; the
`online` one reads only those whose steps are all done.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky

from reticent.dp.mechanisms.stamped import ClosedForm
from reticent.dp.workloads import Array


@dataclass(frozen=True, eq=False)
class Tree(ClosedForm):
    name = "tree"
    decoders = ("full", "online")

    def stamp(self) -> Array:
        levels = [_merge(self.size, 1 << level) for level in self._levels()]
        return sparse.vstack(levels).toarray()

    def gram(self) -> Array:
        """Counts the nodes above both of two steps."""
        gram = np.zeros((self.size, self.size))
        for span in (1 << level for level in self._levels()):
            for first in range(0, self.size, span):
                gram[first : first + span, first : first + span] += 1
        return gram

    def stamp_inverse(self) -> Array:
        if self.decoder == "full":
            return super().stamp_inverse()
        return self._online_inverse().toarray()

    def covariance_factor(self) -> Array:
        if self.decoder == "full":
            return super().covariance_factor()
        inverse = self._online_inverse()
        return cholesky((inverse @ inverse.T).toarray(), lower=True)

    def _levels(self) -> range:
        return range((self.size - 1).bit_length() + 1)

    def _online_inverse(self) -> sparse.csr_array:
        """Each node is estimated from itself and its subtree, weighted by inverse variance.

        A step's row is the estimate of the highest node that it completes, less the estimates of
        the nodes that this one replaces in the prefix sum.
        """
        counts = [-(-self.size >> level) for level in self._levels()]
        firsts = np.cumsum([0, *counts])
        nodes = sparse.eye_array(firsts[-1], format="csr")
        estimates, variances = [nodes[: self.size]], np.ones(self.size)
        for level in self._levels()[1:]:
            children = _merge(counts[level - 1], 2)
            from_below = children @ variances
            variances = from_below / (1 + from_below)
            own = sparse.diags_array(variances) @ nodes[firsts[level] : firsts[level + 1]]
            estimates.append(own + sparse.diags_array(1 - variances) @ children @ estimates[-1])

        prefixes = sparse.lil_array((self.size + 1, firsts[-1]))
        done = np.arange(self.size)
        for level in self._levels():
            using = done[done >> level & 1 == 1]
            prefixes[using, firsts[level] + (using >> level) - 1] = 1
        prefixes[-1, -1] = 1  # The last step also completes the nodes that were cut short.
        prefixes = prefixes.tocsr()
        return (prefixes[1:] - prefixes[:-1]) @ sparse.vstack(estimates)


def _merge(count: int, span: int) -> sparse.csr_array:
    """Sums each run of `span` among `count` values."""
    values = np.arange(count)
    return sparse.csr_array((np.ones(count), (values // span, values)))
