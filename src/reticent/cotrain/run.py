"""A simulated run on encoded tables, from the sites' first step to the student."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn.metrics import accuracy_score

from reticent.cotrain.learners import check_learner
from reticent.cotrain.simulator import Result, simulate
from reticent.cotrain.site import Site
from reticent.cotrain.student import train_student
from reticent.cotrain.tables import Tables
from reticent.cotrain.training import Training
from reticent.data.encoding import Encoding
from reticent.dp.recipe import Recipe
from reticent.store.card import PrivacyCard

_ENCODING = "the column encoding and the class names"


@dataclass(frozen=True)
class Settings:
    """`learners` has one built-in name a site, and `training` applies to every site."""

    learners: tuple[str, ...]
    student: str
    rounds: int
    training: Training

    def __post_init__(self) -> None:
        for name in (*self.learners, self.student):
            check_learner(name)


@dataclass(frozen=True, eq=False)
class Run:
    settings: Settings
    encoding: Encoding
    result: Result
    student: Any
    student_accuracy: float | None
    card: PrivacyCard

    def summary(self) -> dict[str, Any]:
        """The figures of the run. None comes from private rows other than through the votes."""
        result = self.result
        return {
            "accuracy": result.accuracy,
            "local_accuracy": result.local_accuracy,
            "student_accuracy": self.student_accuracy,
            "student": self.settings.student,
            "rounds": result.rounds,
            "bytes": result.bytes,
            "epsilon": self.card.epsilon,
            "delta": self.card.delta,
            "composed_epsilon": self.card.details.get("composed_epsilon"),
            "sites": [self._site_summary(index) for index in range(len(result.models))],
            "history": [
                {
                    "round": finished.consensus.round,
                    "labelled": finished.labelled,
                    "changed": finished.changed,
                    "agreement": finished.agreement,
                }
                for finished in result.history
            ],
        }

    def _site_summary(self, index: int) -> dict[str, Any]:
        scores, card = self.result.scores, self.card.earlier_stages[index]
        return {
            "name": card.stage,
            "learner": self.settings.learners[index],
            "local_accuracy": scores[0][index] if scores else None,
            "accuracy": scores[-1][index] if scores else None,
            "epsilon": card.epsilon,
            "delta": card.delta,
        }


def run_federation(
    tables: Tables, settings: Settings, on_progress: Callable[[int, int], None] | None = None
) -> Run:
    training = settings.training
    sites = [
        Site(
            learner,
            *rows,
            epsilon=training.epsilon,
            delta=training.delta,
            recipe=training.recipe,
            seed=None if training.seed is None else training.seed + number,
        )
        for number, (learner, rows) in enumerate(zip(settings.learners, tables.sites, strict=True))
    ]
    result = simulate(
        sites,
        tables.pool,
        settings.rounds,
        classes=tables.encoding.classes,
        test=tables.test,
        on_progress=on_progress,
    )
    # Settings chosen for noisy, clipped gradients would not suit the student.
    plain = Training(recipe=Recipe(device=(training.recipe or Recipe()).device), seed=training.seed)
    student = train_student(settings.student, result.terms, result.history[-1].consensus, plain)
    accuracy = None
    if tables.test is not None:
        rows, truth = tables.test
        accuracy = accuracy_score(truth, result.terms.classes[student.predict(rows)])
    card = result.card.replace(public=(*result.card.public, _ENCODING))
    return Run(settings, tables.encoding, result, student.model, accuracy, card)
