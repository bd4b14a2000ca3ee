"""Choosing a mechanism and its noise, from public quantities only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reticent.dp.accounting import Release, calibrate, check_budget
from reticent.dp.mechanisms import FAMILIES
from reticent.dp.mechanisms.base import Mechanism
from reticent.dp.participation import FixedOrder, Participation, Poisson
from reticent.dp.workloads import Array, Workload
from reticent.errors import InputError


@dataclass(frozen=True)
class Budget:
    """(ε, δ) for training together with what was already `spent` on the same rows."""

    epsilon: float
    delta: float
    spent: tuple[Release, ...] = ()

    def __post_init__(self) -> None:
        check_budget(self.epsilon, self.delta)


@dataclass(frozen=True)
class Plan:
    """A mechanism for one run. Its noise has deviation noise_multiplier · sensitivity · clip."""

    factorization: Mechanism
    workload: Workload
    participation: Participation
    sensitivity: float
    rmse: float
    noise_multiplier: float | None  # None without a budget.
    rejected: tuple["Plan", ...] = ()  # The other candidates, best first.

    @property
    def mechanism(self) -> str:
        return self.factorization.name

    @property
    def sampling(self) -> str:
        return self.participation.name

    @property
    def rmse_lower_bound(self) -> float | None:
        return self.factorization.rmse_lower_bound

    @property
    def error(self) -> float:
        """What `auto` minimises: noise_multiplier × rmse, or rmse alone without a budget."""
        return self.rmse * (1.0 if self.noise_multiplier is None else self.noise_multiplier)

    def encoder(self) -> Array:
        """C, one column a step."""
        return self.factorization.encoder()


def plan(
    steps: int,
    epochs: int,
    mechanism: str = "auto",
    *,
    momentum: float = 0.0,
    cooldown: float = 0.0,
    epsilon: float | None = None,
    delta: float | None = None,
    sampling: str | None = None,
) -> Plan:
    """Finds the noise for `steps` steps that pass `epochs` times over the data.

    Unless `sampling` is given, a named mechanism is planned for a fixed order, and `auto` with a
    budget also considers Poisson sampling at the rate epochs / steps.
    """
    workload = Workload(steps, momentum, cooldown)
    if not 1 <= epochs <= steps:
        raise InputError(f"Epochs must be from 1 to the number of steps ({steps}), not {epochs}.")
    if (epsilon is None) != (delta is None):
        raise InputError("Give both epsilon and delta, or neither.")
    budget = None if epsilon is None or delta is None else Budget(epsilon, delta)
    if budget is None and sampling == "poisson":
        raise InputError("What Poisson sampling gains depends on epsilon and delta. Give both.")
    if sampling is None:
        sampling = "auto" if mechanism == "auto" else "fixed"
    offered = participations(steps, math.ceil(steps / epochs), epochs / steps, sampling)
    # Without a budget, errors under different samplings are not comparable.
    return choose(workload, offered if budget else offered[:1], mechanism, budget)


def participations(steps: int, stride: int, rate: float, sampling: str) -> list[Participation]:
    """The ways to draw batches that `sampling` allows, the fixed order first."""
    every: list[Participation] = [FixedOrder(steps, stride), Poisson(steps, rate)]
    allowed = [one for one in every if sampling in ("auto", one.name)]
    if not allowed:
        raise InputError(f"There is no sampling {sampling!r}. Use auto, fixed or poisson.")
    return allowed


def choose(
    workload: Workload, offered: Sequence[Participation], mechanism: str, budget: Budget | None
) -> Plan:
    """The plan of least error among the named mechanism, or all for `auto`, and the samplings."""
    if mechanism == "auto" and budget and budget.epsilon == math.inf:
        mechanism = "independent"
    if mechanism == "auto":
        families = [one for one in FAMILIES.values() if workload.steps <= one.most_auto_steps]
    elif mechanism in FAMILIES:
        families = [FAMILIES[mechanism]]
    else:
        names = ", ".join(["auto", *FAMILIES])
        raise InputError(f"There is no mechanism {mechanism!r}. Use one of: {names}.")
    candidates = [
        _assess(family.design(workload, participation), workload, participation, budget)
        for family in families
        for participation in offered
        if participation.name in family.samplings
    ]
    if not candidates:
        raise InputError(
            f"The mechanism {mechanism!r} is not private under {offered[0].name} sampling. "
            "Leave the sampling at auto."
        )
    best, *rest = sorted(candidates, key=lambda candidate: candidate.error)
    return replace(best, rejected=tuple(rest))


def adopt(given: Plan, offered: Sequence[Participation], mechanism: str, budget: Budget) -> Plan:
    """Takes C from a plan made elsewhere, and none of its figures."""
    if given.workload.steps != offered[0].steps:
        raise InputError(
            f"The plan has {given.workload.steps} steps and this run has {offered[0].steps}, which "
            "is epochs × ceil(rows / batch size). Plan for that number."
        )
    if mechanism not in ("auto", given.mechanism):
        raise InputError(f"The plan is {given.mechanism!r}, not {mechanism!r}. Give only the plan.")
    participation = next((one for one in offered if one.name == given.sampling), offered[0])
    return _assess(given.factorization, given.workload, participation, budget)


def _assess(
    mechanism: Mechanism, workload: Workload, participation: Participation, budget: Budget | None
) -> Plan:
    """Derives sensitivity, error and noise from C and the participation, and from nothing else."""
    sensitivity = mechanism.sensitivity(participation)
    rmse = sensitivity * math.sqrt(mechanism.step_errors(workload).mean())
    multiplier = None
    if budget:
        release = calibrate(participation.release(1.0), budget.epsilon, budget.delta, budget.spent)
        multiplier = release.noise_multiplier
    return Plan(mechanism, workload, participation, sensitivity, rmse, multiplier)
