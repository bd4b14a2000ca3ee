"""The privacy card of whatever learned from the consensus: the student and each site's model."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from reticent.cotrain.label_noise import CONDITIONAL
from reticent.cotrain.messages import Claim
from reticent.dp.accounting import composed_epsilon
from reticent.store.card import PrivacyCard
from reticent.store.rounding import rounded_up

if TYPE_CHECKING:
    from reticent.cotrain.learners import Learner

_POOL = "the pool, whose rows are not protected"
_NO_GUARANTEE = (
    "At least one site trained without differential privacy. Whatever left it, hard labels "
    "too, can tell whether a record was there."
)
_SELF_REPORTED = "Each site reports its own guarantee, which nobody else can check."


def claim_of(name: str, learner: "Learner") -> Claim:
    if learner.private_network:
        return learner.private_network.claim(name)
    return Claim(PrivacyCard(stage=name, epsilon=None))


def model_card(claims: Sequence[Claim]) -> PrivacyCard:
    """For the sites' own models. Label noise does not cover those."""
    return consensus_card(
        [
            Claim(PrivacyCard(stage=claim.card.stage, epsilon=None))
            if claim.card.details.get(CONDITIONAL)
            else claim
            for claim in claims
        ]
    )


def consensus_card(claims: Sequence[Claim]) -> PrivacyCard:
    """The largest of the sites' guarantees, with the composed one beside it.

    A record at one site affects that site's release alone: the rest is post-processing. A person
    with a record at every site is covered by the composition of all the releases.
    """
    sites = tuple(claim.card for claim in claims)
    if any(site.epsilon is None for site in sites):
        return PrivacyCard(
            stage="cotrain",
            epsilon=None,
            public=(_POOL,),
            caveats=(_NO_GUARANTEE,),
            earlier_stages=sites,
        )
    delta = _largest(site.delta for site in sites)
    composed, composed_delta = _compose(claims)
    overlap = (
        "The epsilon is the largest of the sites', and holds only if no person is at two sites. "
        f"For a person at all {len(sites)}, it is {rounded_up(composed)} at delta "
        f"{rounded_up(composed_delta, 3)}."
    )
    replacements = [site.replacement_epsilon for site in sites]
    return PrivacyCard(
        stage="cotrain",
        epsilon=_largest(site.epsilon for site in sites),
        delta=delta,
        replacement_epsilon=None if None in replacements else _largest(replacements),
        unit=", ".join(_distinct(site.unit for site in sites)),
        adjacency=", ".join(_distinct(site.adjacency for site in sites)),
        mechanism=", ".join(_distinct(site.mechanism for site in sites)),
        sampling=", ".join(_distinct(site.sampling for site in sites)),
        public=(_POOL, *_distinct(item for site in sites for item in site.public)),
        caveats=(
            overlap,
            _SELF_REPORTED,
            *_distinct(text for site in sites for text in site.caveats),
        ),
        details={
            "composed_epsilon": composed,
            "composed_delta": composed_delta,
            CONDITIONAL: any(site.details.get(CONDITIONAL) for site in sites),
        },
        earlier_stages=sites,
    )


def guarantee_figures(card: PrivacyCard) -> dict[str, Any]:
    """The card's part of a run's summary."""
    return {
        "epsilon": card.epsilon,
        "delta": card.delta,
        "composed_epsilon": card.details.get("composed_epsilon"),
        "composed_delta": card.details.get("composed_delta"),
        "conditional": card.details.get(CONDITIONAL, False),
    }


def with_public_encoding(card: PrivacyCard) -> PrivacyCard:
    return card.replace(public=(*card.public, "the column encoding and the class names"))


def _compose(claims: Sequence[Claim]) -> tuple[float, float]:
    """Gaussian releases compose by the accountant, and claims without any by adding up."""
    others = [claim.card for claim in claims if not claim.releases]
    epsilon = sum(card.epsilon or 0.0 for card in others)
    delta = sum(card.delta or 0.0 for card in others)
    if releases := [release for claim in claims for release in claim.releases]:
        shared = _largest(claim.card.delta for claim in claims if claim.releases)
        return epsilon + composed_epsilon(releases, shared), delta + shared
    return epsilon, delta


def _largest(values: Iterable[float | None]) -> float:
    return max(value for value in values if value is not None)


def _distinct(values: Iterable[str | None]) -> list[str]:
    return [value for value in dict.fromkeys(values) if value is not None]
