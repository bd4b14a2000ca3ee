"""`reticent train`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from reticent.cli import options
from reticent.cli.common import Debug, Force, Json, command, print_facts, progress
from reticent.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from reticent.data.schema import Schema
    from reticent.store.card import PrivacyCard


def train(
    file: Annotated[Path, Argument(metavar="FILE", help="The private rows.")],
    out: Annotated[Path, Option(metavar="DIR", help="The model folder to write.")],
    epsilon: Annotated[
        float, Option(metavar="E", help="The privacy budget: less is more private, inf is none.")
    ],
    model: Annotated[Literal["linear", "mlp"], Option(help="What to train.")] = "linear",
    task: Annotated[
        Literal["classify", "regress"] | None, Option(help="Default: the schema's, or classify.")
    ] = None,
    label: options.Label = None,
    classes: options.Classes = None,
    schema_file: options.SchemaFile = None,
    public: Annotated[
        Path | None, Option(metavar="FILE", help="Public rows that describe the columns for free.")
    ] = None,
    test: options.TestFile = None,
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.LearningRate = None,
    optimizer: options.Optimizer = None,
    momentum: options.Momentum = None,
    cooldown: options.Cooldown = None,
    device: options.Device = "cpu",
    delta: options.Delta = None,
    clip: options.Clip = None,
    mechanism: options.Mechanism = "auto",
    sampling: options.Sampling = "auto",
    seed: options.Seed = None,
    force: Force = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Train a model on a table under differential privacy."""
    with command(as_json, debug) as result:
        from reticent.data.reader import read_table
        from reticent.data.schema import load_schema
        from reticent.store.atomic import check_free

        start = time.perf_counter()
        if out.is_file():
            raise InputError(f"{out} is a file. Give --out the name of a folder.")
        check_free(out, force)
        if public and public.exists() and file.exists() and public.samefile(file):
            raise InputError(f"{file} cannot be both private and --public. Leave --public out.")
        schema = load_schema(schema_file, label=label, classes=classes, task=task)
        rows, schema = _read_rows(file, schema)
        public_rows = read_table(public, schema) if public else None
        test_rows = _read_test(test, rows, schema) if test else None

        from reticent.dp.recipe import Recipe
        from reticent.dp.tables import TableJob, train_table

        fit = epochs, batch_size, lr, optimizer, momentum, cooldown
        recipe = Recipe(*fit, clip, mechanism, sampling, device or "cpu")
        job = TableJob(epsilon, delta, model, recipe, public_rows, seed)
        with progress("Training") as advance:
            trained = train_table(rows, schema, job, advance)
        trained.save(out, force)
        try:
            scores = {} if test_rows is None else trained.scores(test_rows)
        except InputError as error:
            raise InputError(f"{error} The model is saved in {out}, without a score.") from error
        result.update(train_object(trained.card, scores, time.perf_counter() - start))
        print_facts({"model": out, **_facts(result), "time": f"{result['seconds']:.1f} s"})


def train_object(
    card: "PrivacyCard", scores: Mapping[str, float | None], seconds: float
) -> dict[str, Any]:
    """The command's JSON object."""
    return {
        "epsilon": card.epsilon,
        "delta": card.delta,
        "mechanism": card.mechanism,
        "sampling": card.sampling,
        "estimated_encoding": card.details.get("estimated_encoding"),
        "accuracy": None,
        **scores,
        "seconds": seconds,
    }


def _read_rows(file: Path, schema: "Schema") -> tuple["pd.DataFrame", "Schema"]:
    """Numbers the columns of a file that has no header."""
    from reticent.data.layout import NoHeaderError
    from reticent.data.reader import read_table

    try:
        return read_table(file, schema), schema
    except NoHeaderError as error:
        names = [f"column_{number}" for number in range(1, error.width + 1)]
    if not any(map(schema.is_label, names)):
        raise InputError(
            f"{file} seems to have no header, so its columns are {names[0]} to {names[-1]}. Name "
            f"the label so (--label {names[-1]}), or list your own `names` in a schema."
        )
    schema = schema.replace(names=names)
    return read_table(file, schema), schema


def _read_test(file: Path, rows: "pd.DataFrame", schema: "Schema") -> "pd.DataFrame":
    """Refuses a wrong file before any of the budget is spent."""
    from reticent.data.cells import find_column
    from reticent.data.reader import read_table

    test = read_table(file, schema)
    for name in rows.columns.difference(schema.ignore):
        find_column(test, name)
    return test


def _facts(result: Mapping[str, Any]) -> dict[str, str]:
    facts = {"privacy": "none: the model can reveal its training rows"}
    if result["epsilon"] is not None:
        facts["privacy"] = f"ε = {result['epsilon']:.4g}, δ = {result['delta']:.3g} for each row"
        facts["mechanism"] = f"{result['mechanism']}, {result['sampling']} sampling"
    if estimate := result["estimated_encoding"]:
        facts["encoding"] = (
            f"{len(estimate['columns'])} columns estimated privately "
            f"(ε = {estimate['epsilon']:.3g} alone, included above)"
        )
    scores = {name: result.get(name) for name in ("accuracy", "rmse", "r2")}
    return facts | {f"test {name}": f"{x:.4g}" for name, x in scores.items() if x is not None}
