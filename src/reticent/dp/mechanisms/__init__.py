"""The mechanisms by name. A new one is a module beside these and a line in `FAMILIES`."""

from collections.abc import Callable
from dataclasses import dataclass

from reticent.dp.mechanisms.base import Mechanism
from reticent.dp.mechanisms.dense import Dense
from reticent.dp.mechanisms.independent import Independent
from reticent.dp.participation import Participation
from reticent.dp.workloads import MAX_STEPS, Workload


@dataclass(frozen=True)
class Family:
    design: Callable[[Workload, Participation], Mechanism]
    samplings: tuple[str, ...]
    most_auto_steps: int  # Past it, planning is too slow to start unasked.


FAMILIES = {
    "independent": Family(Independent.design, ("fixed", "poisson"), MAX_STEPS),
    "dense": Family(Dense.design, ("fixed",), 2048),
}
