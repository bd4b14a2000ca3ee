"""The student, which learns from the public pool and its consensus labels alone."""

from dataclasses import replace
from typing import Any

from reticent.cotrain.learners import Learner, build_learner
from reticent.cotrain.messages import UNLABELLED, Consensus, Terms
from reticent.cotrain.training import Training
from reticent.errors import InputError


def train_student(learner: Any, terms: Terms, consensus: Consensus, training: Training) -> Learner:
    labelled = consensus.labels != UNLABELLED
    if not labelled.any():
        raise InputError(
            "The vote was tied on every pool row, so a student has nothing to learn from. "
            "Add a site, or more classes to each site's rows."
        )
    rows, labels = terms.pool[labelled], consensus.labels[labelled]
    student = build_learner(learner, rows, labels, replace(terms, rounds=0), training)
    student.train(None)
    return student
