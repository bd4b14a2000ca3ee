"""The coordinator of federated co-training (Abourayya et al., "Little is Enough", AAAI 2025).

It sees the public pool and each site's hard labels on it, and nothing else.
"""

from dataclasses import dataclass

import numpy as np

from reticent.cotrain.consensus import majority
from reticent.cotrain.messages import UNLABELLED, Consensus, Terms, Vote
from reticent.errors import PeerError

# Labels have settled once a round changes no more than this share of the pool.
SETTLED_SHARE = 0.001


@dataclass(frozen=True, eq=False)
class Round:
    """A finished round: the votes by site, and the consensus that went back."""

    votes: dict[str, Vote]
    consensus: Consensus
    changed: int

    @property
    def labelled(self) -> int:
        return int((self.consensus.labels != UNLABELLED).sum())

    @property
    def agreement(self) -> float:
        """The share of all votes that match the consensus."""
        return float(np.mean([v.labels == self.consensus.labels for v in self.votes.values()]))

    @property
    def bytes(self) -> int:
        """The labels sent in both directions."""
        return sum(v.labels.nbytes + self.consensus.labels.nbytes for v in self.votes.values())


class Coordinator:
    """Collects votes and closes rounds. The carrier says who sent a vote, and when to close."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.history: list[Round] = []
        self._votes: dict[str, Vote] = {}

    @property
    def finished(self) -> bool:
        return bool(self.history) and self.history[-1].consensus.final

    @property
    def open_round(self) -> int:
        return len(self.history) + 1

    def receive(self, site: str, vote: Vote) -> None:
        if fault := self._fault(site, vote):
            raise PeerError(f"The vote of {site} is refused: {fault}.")
        self._votes[site] = vote

    def close_round(self) -> Consensus:
        if not self._votes:
            raise PeerError(f"No site has voted in round {self.open_round}.")
        votes, self._votes = self._votes, {}
        labels = majority(np.stack([v.labels for v in votes.values()]), len(self.terms.classes))
        before = self.history[-1].consensus.labels if self.history else UNLABELLED
        changed = int((labels != before).sum())
        settled = bool(self.history) and changed <= SETTLED_SHARE * len(labels)
        final = settled or self.open_round == self.terms.rounds
        consensus = Consensus(self.open_round, labels, final)
        self.history.append(Round(votes, consensus, changed))
        return consensus

    def _fault(self, site: str, vote: Vote) -> str | None:
        labels, classes = vote.labels, len(self.terms.classes)
        if self.finished:
            return "the run has ended"
        if vote.round != self.open_round:
            return f"it is for round {vote.round}, and round {self.open_round} is open"
        if site in self._votes:
            return "the site has already voted in this round"
        if labels.shape != (self.terms.pool_rows,):
            return f"it must have one label for each of the {self.terms.pool_rows} pool rows"
        if labels.dtype.kind != "i" or labels.min() < 0 or labels.max() >= classes:
            return f"its labels must be class numbers from 0 to {classes - 1}"
        return None
