"""The options that the `cotrain` commands share, and their checks."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from reticent.errors import InputError

if TYPE_CHECKING:
    from reticent.cotrain.consensus import Rule
    from reticent.cotrain.label_noise import Xor
    from reticent.data.schema import Schema
    from reticent.dp.recipe import Recipe

FIT = "epochs", "batch_size", "lr", "optimizer", "momentum", "cooldown", "device"
LEARNERS = "tree, forest, xgboost, rulefit, linear, mlp, cnn or a Hugging Face encoder"

Pool = Annotated[Path, Option("--pool", metavar="FILE", help="Public rows, which need no labels.")]

# VOTE
Rounds = Annotated[
    int, Option("--rounds", min=1, help="The most votes; fewer if the labels settle.")
]
Consensus = Annotated[str, Option("--consensus", help="majority, qualified or dawid-skene.")]
Agreement = Annotated[
    float | None,
    Option(
        "--agreement", help="The share of votes that a qualified majority needs. Default: 0.75."
    ),
]
Student = Annotated[
    str,
    Option("--student", metavar="L", help="The student's learner; linear and mlp can be served."),
]

# A site's own
Period = Annotated[
    int | None,
    Option("--period", min=1, help="A network's steps between two votes, in place of --epochs."),
]
Abstain = Annotated[
    bool, Option("--abstain", help="Cast no vote on pool rows unlike the site's own.")
]
LabelNoise = Annotated[
    str | None,
    Option(
        "--label-noise",
        metavar="xor",
        help="Spend --epsilon on flipping vote bits. The guarantee is only conditional.",
    ),
]
Sensitivity = Annotated[
    int | None,
    Option("--sensitivity", help="For xor: the most pool labels that one record changes."),
]
Stability = Annotated[
    float | None,
    Option("--stability", help="For xor: the chance that one record changes a given label."),
]


def schema_of(given: Mapping[str, Any]) -> "Schema":
    """From a command's parsed DATA options."""
    from reticent.data.schema import Column, load_schema

    label, classes = given["label"], given["classes"]
    schema = load_schema(given["schema_file"], label=label, classes=classes, task="classify")
    return schema.with_columns({name: Column(type="text") for name in given["text"] or ()})


def consensus_rule(name: str, agreement: float | None) -> "Rule":
    from reticent.cotrain.consensus import Rule

    if agreement is None:
        return Rule(name)
    if name != "qualified":
        raise InputError(
            "--agreement belongs to --consensus qualified. Give that, or leave it out."
        )
    return Rule(name, agreement)


def label_noise(kind: str | None, sensitivity: int | None, stability: float | None) -> "Xor | None":
    from reticent.cotrain.label_noise import Xor

    if kind == "xor":
        return Xor(sensitivity, stability)
    if kind is not None:
        raise InputError(f"There is no label noise {kind!r}. The only one is xor.")
    if (sensitivity, stability) != (None, None):
        raise InputError("--sensitivity and --stability belong to --label-noise xor. Give that.")
    return None


def check_privacy_options(
    epsilon: float | None, delta: float | None, clip: float | None, mechanism: str, sampling: str
) -> None:
    unprotected = epsilon in (None, float("inf"))
    if unprotected and (delta, clip, mechanism, sampling) != (None, None, "auto", "auto"):
        raise InputError(
            "--delta, --clip, --mechanism and --sampling protect nothing without --epsilon. "
            "Give it, or leave them out."
        )


def recipe_of(**settings: Any) -> "Recipe | None":
    """None if all are left at their defaults, so that a tree needs no torch."""
    given = {name: value for name, value in settings.items() if value not in (None, "auto")}
    if not given:
        return None
    from reticent.dp.recipe import Recipe

    return Recipe(**given)
