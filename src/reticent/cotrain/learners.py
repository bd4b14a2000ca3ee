"""What a site needs from its model, and the choice of one by name or by estimator."""

from typing import TYPE_CHECKING, Any, Protocol

from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from reticent.cotrain.estimators import EstimatorLearner
from reticent.cotrain.messages import Consensus, Labels, Terms
from reticent.cotrain.rows import Rows
from reticent.cotrain.training import Training
from reticent.errors import InputError

if TYPE_CHECKING:
    from reticent.dp.guarantee import Guarantee

ESTIMATORS = {"tree": DecisionTreeClassifier, "forest": RandomForestClassifier}
NETWORKS = ("linear", "mlp")
# The DP network behind an estimator. The one with fewest weights suffers least from the noise.
TEACHER = "linear"


class Learner(Protocol):
    @property
    def model(self) -> Any:
        """The scikit-learn estimator or torch module, as trained so far."""

    @property
    def guarantee(self) -> "Guarantee | None":
        """What covers the model in all rounds together; None without differential privacy."""

    def train(self, consensus: Consensus | None) -> None:
        """Trains up to the next vote. There is no consensus before the first."""

    def predict(self, rows: Rows) -> Labels: ...


def check_learner(learner: Any) -> None:
    names = (*ESTIMATORS, *NETWORKS)
    if isinstance(learner, str):
        if learner not in names:
            raise InputError(f"There is no learner {learner!r}. Choose from {', '.join(names)}.")
    elif not hasattr(learner, "predict") or isinstance(learner, type):
        raise InputError(
            f"{learner!r} is not a classifier. Give an instance, such as LogisticRegression()."
        )


def build_learner(
    learner: Any, rows: Rows, labels: Labels, terms: Terms, training: Training
) -> Learner:
    """A learner from a built-in name or a scikit-learn classifier."""
    if isinstance(learner, str) and learner in ESTIMATORS:
        learner = ESTIMATORS[learner](random_state=training.seed)
    if not isinstance(learner, str) and not training.private:
        return EstimatorLearner(learner, rows, labels, terms)

    from reticent.cotrain.networks import NetworkLearner, TaughtLearner  # These load torch.

    if isinstance(learner, str):
        return NetworkLearner(learner, rows, labels, terms, training)
    return TaughtLearner(learner, NetworkLearner(TEACHER, rows, labels, terms, training), terms)
