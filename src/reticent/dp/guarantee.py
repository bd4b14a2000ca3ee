"""The guarantee of a run, and its privacy card."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property

from reticent.dp.accounting import Release, composed_epsilon
from reticent.store.card import PrivacyCard

_PUBLIC = ("the model's architecture and initial weights", "all settings")
_NOT_COVERED = (
    "Tuning is not covered: each further run on the same rows spends more.",
    "Test data is not covered, nor is any score computed from it.",
)
_LARGER_THAN_A_UNIT = {
    "row": "A person with several rows is protected less than one row is.",
    "user": "A person with several user ids, or in others' rows, is protected less than a user is.",
}
_NO_PRIVACY = "Trained without privacy: this model can reveal its training rows."


@dataclass(frozen=True)
class Guarantee:
    """Covers every model of the planned run. ε is derived from the noise, never copied in."""

    delta: float
    mechanism: str
    sampling: str
    unit: str  # What is protected: "row" or "user".
    units: int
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

    @property
    def deviation(self) -> float:
        """Of each entry of Z."""
        return self.release.noise_multiplier * self.sensitivity * self.clip

    def card(self) -> PrivacyCard:
        """Nothing on the card depends on the data but the number of units."""
        if self.epsilon == math.inf:
            return PrivacyCard(stage="train", epsilon=None, delta=None, caveats=(_NO_PRIVACY,))
        replacement = self.replacement_epsilon
        return PrivacyCard(
            stage="train",
            epsilon=self.epsilon,
            delta=self.delta,
            unit=self.unit,
            adjacency="zero-out",
            mechanism=self.mechanism,
            sampling=self.sampling,
            replacement_epsilon=replacement if replacement < math.inf else None,
            public=(f"the number of {self.unit}s", *_PUBLIC),
            caveats=(*_NOT_COVERED, _LARGER_THAN_A_UNIT[self.unit]),
            details={
                f"{self.unit}s": self.units,
                "steps": self.steps,
                "clip": self.clip,
                "sensitivity": self.sensitivity,
                "noise_multiplier": self.release.noise_multiplier,
                "releases": [asdict(release) for release in (*self.spent, self.release)],
            },
        )
