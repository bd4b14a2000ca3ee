"""The guarantee of a run, and its privacy card."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property

from reticent.dp.accounting import Release, composed_epsilon
from reticent.store.card import PrivacyCard

_PUBLIC = ("the number of rows", "the model's architecture and initial weights", "all settings")
_NOT_COVERED = (
    "Tuning is not covered: each further run on the same rows spends more.",
    "Test data is not covered, nor is any score computed from it.",
    "A person with several rows is protected less than one row is.",
)
_NO_PRIVACY = "Trained without privacy: this model can reveal its training rows."


@dataclass(frozen=True)
class Guarantee:
    """Covers every model of the planned run. ε is derived from the noise, never copied in."""

    delta: float
    mechanism: str
    sampling: str
    rows: int
    clip: float
    steps: int
    sensitivity: float
    release: Release
    spent: tuple[Release, ...] = ()

    @cached_property
    def epsilon(self) -> float:
        return composed_epsilon([*self.spent, self.release], self.delta)

    @cached_property
    def replacement_epsilon(self) -> float:
        return composed_epsilon([*self.spent, self.release], self.delta, replacement=True)

    def card(self) -> PrivacyCard:
        """Nothing on the card depends on the rows but their number."""
        if self.epsilon == math.inf:
            return PrivacyCard(stage="train", epsilon=None, delta=None, caveats=(_NO_PRIVACY,))
        replacement = self.replacement_epsilon
        return PrivacyCard(
            stage="train",
            epsilon=self.epsilon,
            delta=self.delta,
            unit="row",
            adjacency="zero-out",
            mechanism=self.mechanism,
            sampling=self.sampling,
            replacement_epsilon=replacement if replacement < math.inf else None,
            public=_PUBLIC,
            caveats=_NOT_COVERED,
            details={
                "rows": self.rows,
                "steps": self.steps,
                "clip": self.clip,
                "sensitivity": self.sensitivity,
                "noise_multiplier": self.release.noise_multiplier,
                "releases": [asdict(release) for release in (*self.spent, self.release)],
            },
        )
