"""`reticent plan`."""

import math
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from reticent.cli import options
from reticent.cli.common import Debug, Json, command, print_facts

if TYPE_CHECKING:
    from reticent.dp.plans import Plan


def plan(
    steps: Annotated[int, Option(help="Optimizer steps in all.")],
    epochs: Annotated[int, Option(help="Passes over the rows.")],
    mechanism: options.Mechanism = "auto",
    momentum: options.Momentum = None,
    cooldown: options.Cooldown = None,
    epsilon: options.Epsilon = None,
    delta: Annotated[float | None, Option(metavar="D", help="Goes with --epsilon.")] = None,
    sampling: Annotated[
        str | None, Option(help="auto, fixed or poisson. Default: fixed for a named mechanism.")
    ] = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Find a noise mechanism, and its error."""
    with command(as_json, debug) as result:
        from reticent.dp import planning

        start = time.perf_counter()
        found = planning.plan(
            steps,
            epochs,
            mechanism,
            momentum=momentum or 0.0,
            cooldown=cooldown or 0.0,
            epsilon=epsilon,
            delta=delta,
            sampling=sampling,
        )
        result.update(
            _figures(found),
            epsilon=None if epsilon == math.inf else epsilon,
            delta=delta,
            rejected=[_figures(other) for other in found.rejected],
            seconds=time.perf_counter() - start,
        )
        print_facts(_facts(found) | {"time": f"{result['seconds']:.1f} s"})


def _figures(found: "Plan") -> dict[str, Any]:
    names = "mechanism", "sampling", "rmse", "rmse_lower_bound", "sensitivity", "noise_multiplier"
    return {name: getattr(found, name) for name in names}


def _facts(found: "Plan") -> dict[str, str]:
    facts = {"mechanism": f"{found.mechanism}, {found.sampling} sampling"}
    facts["rmse"] = f"{found.rmse:.6g}"
    if found.rmse_lower_bound is not None:
        gap = max(0.0, found.rmse / found.rmse_lower_bound - 1)
        facts["lower bound"] = f"{found.rmse_lower_bound:.6g} (a gap of {gap:.4%})"
    facts["sensitivity"] = f"{found.sensitivity:.6g}"
    if found.noise_multiplier is not None:
        facts["noise multiplier"] = f"{found.noise_multiplier:.6g}"
        facts["multiplier × rmse"] = f"{found.error:.6g}"
    if found.rejected:
        others = (f"{one.mechanism}, {one.sampling}: {one.error:.6g}" for one in found.rejected)
        facts["chosen over"] = "\n".join(others)
    return facts
