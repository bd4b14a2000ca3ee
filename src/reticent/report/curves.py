"""ε at other values of δ, by the accountant, from the noise that a card records."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from pydantic import ConfigDict, Field

from reticent.cotrain.label_noise import CONDITIONAL
from reticent.dp.accounting import MAX_EPSILON, MIN_DELTA, Release, composed_epsilon
from reticent.errors import InputError
from reticent.store.card import PrivacyCard
from reticent.store.documents import Document

_DELTAS = [10.0**-power for power in range(3, 10)]
_TOLERANCE = 1e-3
# A site writes its own card, and the accountant's memory grows with the passes over the rows.
_MOST_PASSES, _MOST_RELEASES = 10_000, 32


class NoCurveError(Exception):
    """Says why a card has no curve."""


class MismatchError(NoCurveError):
    """The card's ε is not the one that its noise gives."""


@dataclass(frozen=True)
class Curve:
    """`points` are (δ, ε). `stated`, the card's own point, lies on them or above."""

    label: str
    points: tuple[tuple[float, float], ...]
    stated: tuple[float, float]


class _Noise(Document):
    model_config = ConfigDict(extra="ignore")

    releases: tuple[Release, ...] = ()
    laplace_scale: float | None = Field(default=None, ge=1e-3, le=1e9)
    queries: int = Field(default=1, ge=1, le=1000)
    composed_epsilon: float | None = None
    composed_delta: float | None = None


def privacy_curves(card: PrivacyCard | None) -> list[Curve]:
    """A federation has two: the worst of its sites at each δ, and all its sites composed."""
    if card is None or card.epsilon is None:
        raise NoCurveError("There is no guarantee to draw.")
    if card.details.get(CONDITIONAL):
        raise NoCurveError(
            "Label noise is sized for one ε and δ under an assumption about the learner, so no "
            "other point follows from the card."
        )
    noise, sites = _noise_of(card), card.earlier_stages
    if noise.composed_epsilon is None or not sites:
        return [_curve(f"one {card.unit}", _accountant(noise), card.delta, card.epsilon)]
    noises = [_noise_of(site) for site in sites]
    if not all(one.releases for one in noises):
        raise NoCurveError("Not every site's card records the noise that was added.")
    accountants = {one: cache(_accountant(one)) for one in noises}
    if len(accountants) > _MOST_RELEASES:
        raise NoCurveError("The sites added too many different amounts of noise to draw.")
    for site, one in zip(sites, noises, strict=True):
        _checked(f"for {site.stage}", accountants[one], site.delta, site.epsilon or 0)

    def worst(delta: float) -> float:
        return max(epsilon_at(delta) for epsilon_at in accountants.values())

    label = "at one site" if len(accountants) == 1 else "at the weakest site"
    together = _Noise(releases=_merged([r for one in noises for r in one.releases]))
    # The card's largest ε and largest δ may be those of different sites, which is looser.
    curves = [_curve(label, worst, card.delta, card.epsilon, tight=False)]
    if len(sites) > 1 and _affordable(together.releases):
        stated = noise.composed_delta, noise.composed_epsilon
        curves.append(_curve("at every site", _accountant(together), *stated))
    return curves


def _checked(
    label: str, epsilon_at: Callable[[float], float], delta: float | None, epsilon: float
) -> tuple[float, float]:
    """The stated δ, and the ε that the noise gives there."""
    if delta is None or not MIN_DELTA <= delta < 1:
        raise NoCurveError("The card's δ is outside the accountant's range.")
    found = epsilon_at(delta)
    if found > epsilon * (1 + _TOLERANCE):
        raise MismatchError(
            f"The card states ε = {epsilon:.4g} {label}, but the noise that it records gives "
            f"ε = {found:.4g}. Do not rely on it until its author has explained that."
        )
    return delta, found


def _curve(
    label: str,
    epsilon_at: Callable[[float], float],
    stated_delta: float | None,
    epsilon: float,
    *,
    tight: bool = True,
) -> Curve:
    delta, found = _checked(label, epsilon_at, stated_delta, epsilon)
    if tight and found < epsilon * (1 - _TOLERANCE):
        raise NoCurveError(
            f"The card states a looser bound, ε = {epsilon:.4g}, than the {found:.4g} that its "
            "recorded noise gives, so the curve would not be the card's."
        )
    others = (other for other in _DELTAS if not math.isclose(other, delta))
    points = {other: epsilon_at(other) for other in others} | {delta: found}
    finite = tuple(point for point in sorted(points.items()) if point[1] < math.inf)
    return Curve(label, finite, (delta, epsilon))


def _accountant(noise: _Noise) -> Callable[[float], float]:
    if noise.laplace_scale is not None:
        from reticent.cotrain.baselines.pate import laplace_epsilon

        return partial(laplace_epsilon, noise.laplace_scale, queries=noise.queries)
    if not noise.releases:
        raise NoCurveError("The card does not record the noise that was added.")
    if not _affordable(noise.releases):
        raise NoCurveError("The noise that the card records is outside the accountant's range.")
    return partial(composed_epsilon, noise.releases)


def _noise_of(card: PrivacyCard) -> _Noise:
    try:
        noise = _Noise.parse(card.details, "The card's record of its noise")
    except InputError as error:
        raise MismatchError(str(error)) from None
    for one in noise.releases:
        if not (
            1 / MAX_EPSILON <= one.noise_multiplier <= 1e9
            and 0 < one.sampling_rate <= 1
            and 1 <= one.count <= 10**8
            and 0 <= one.failure < 1
        ):
            raise MismatchError("The card records noise that no run adds.")
    return noise


def _merged(releases: Sequence[Release]) -> tuple[Release, ...]:
    """Equal releases as one, which the accountant composes far faster."""
    return tuple(
        replace(one, count=one.count * times, failure=one.failure * times)
        for one, times in Counter(releases).items()
    )


def _affordable(releases: Sequence[Release]) -> bool:
    if all(one.sampling_rate == 1 for one in releases):
        return True
    passes = sum(one.count * one.sampling_rate for one in releases)
    return passes <= _MOST_PASSES and len(releases) <= _MOST_RELEASES
