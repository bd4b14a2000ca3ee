"""`reticent cotrain`: federated co-training."""

import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal
from rich.table import Table

from reticent.cli import options
from reticent.cli.common import Debug, Force, Json, command, console, print_facts, progress
from reticent.errors import InputError

app = typer.Typer(
    help="Train across sites that share only labels on a public pool.", no_args_is_help=True
)

Sites = Annotated[
    list[Path], typer.Option("--site", metavar="FILE", help="One site's private rows; repeat it.")
]
Pool = Annotated[
    Path, typer.Option("--pool", metavar="FILE", help="Public rows, which need no labels.")
]
Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="The run folder to write.")]
Learners = Annotated[
    str | None,
    typer.Option(
        "--learner",
        metavar="L[,L...]",
        help="tree, forest, linear or mlp: one for all sites, or one for each. "
        "Default: forest, and linear under --epsilon.",
    ),
]
Rounds = Annotated[
    int, typer.Option("--rounds", min=1, help="The most votes; fewer if the labels settle.")
]
Student = Annotated[
    str,
    typer.Option(
        "--student", metavar="L", help="The student's learner; linear and mlp can be served."
    ),
]


@app.command()
def simulate(
    sites: Sites,
    pool: Pool,
    out: Out,
    learners: Learners = None,
    rounds: Rounds = 10,
    student: Student = "mlp",
    label: options.Label = None,
    classes: options.Classes = None,
    schema_file: options.SchemaFile = None,
    test: options.TestFile = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    clip: options.Clip = None,
    mechanism: options.Mechanism = "auto",
    sampling: options.Sampling = "auto",
    epochs: options.Epochs = None,
    batch_size: options.BatchSize = None,
    lr: options.LearningRate = None,
    optimizer: options.Optimizer = None,
    momentum: options.Momentum = None,
    cooldown: options.Cooldown = None,
    device: options.Device = None,
    seed: options.Seed = None,
    force: Force = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Run a whole federation on this machine, and train a student on its consensus."""
    with command(as_json, debug) as result:
        from reticent.store.atomic import check_free

        check_free(out, force)
        _refuse_repeated_files(sites, pool)
        epsilon = math.inf if epsilon is None else epsilon
        private = epsilon != math.inf
        if not private and (delta, clip, mechanism, sampling) != (None, None, "auto", "auto"):
            raise InputError(
                "--delta, --clip, --mechanism and --sampling protect nothing without --epsilon. "
                "Give it, or leave them out."
            )
        names = _one_learner_a_site(learners or ("linear" if private else "forest"), len(sites))

        from reticent.cotrain.learners import NETWORKS
        from reticent.cotrain.run import Settings, run_federation
        from reticent.cotrain.run_folder import write_run
        from reticent.cotrain.tables import encode_tables
        from reticent.cotrain.training import Training
        from reticent.data.reader import read_table
        from reticent.data.schema import load_schema
        from reticent.dp.recipe import Recipe

        fit = epochs, batch_size, lr, optimizer, momentum, cooldown
        if not private and set(names).isdisjoint(NETWORKS) and set(fit) != {None}:
            warnings.warn(
                "No site trains a network, so --epochs and the like do nothing.", stacklevel=1
            )
        recipe = Recipe(*fit, clip, mechanism, sampling, device or "cpu")
        settings = Settings(names, student, rounds, Training(epsilon, delta, recipe, seed))
        schema = load_schema(schema_file, label=label, classes=classes, task="classify")
        tables = encode_tables(
            schema,
            [read_table(site, schema) for site in sites],
            read_table(pool, schema),
            read_table(test, schema) if test else None,
            private=private,
        )
        with progress("Co-training") as advance:
            run = run_federation(tables, settings, advance)
        write_run(out, run, force=force)
        result |= run.summary()
        print_sites(result)
        _print_outcome(result, len(tables.pool), out)


def print_sites(summary: Mapping[str, Any]) -> None:
    """A row for each site, for their mean and for the student."""

    def share(value: float | None) -> str:
        return "-" if value is None else f"{value:.1%}"

    def budget(party: Mapping[str, Any]) -> str:
        return "none" if party["epsilon"] is None else f"{party['epsilon']:.3g}"

    table = Table("", "learner", "ε", "accuracy before voting", "after", box=None, pad_edge=False)
    for site in summary["sites"]:
        scores = share(site["local_accuracy"]), share(site["accuracy"])
        table.add_row(site["name"], site["learner"], budget(site), *scores)
    table.add_row("mean", "", "", share(summary["local_accuracy"]), share(summary["accuracy"]))
    table.add_row(
        "student", summary["student"], budget(summary), "", share(summary["student_accuracy"])
    )
    console().print(table, soft_wrap=False)


def _print_outcome(summary: Mapping[str, Any], pool_rows: int, out: Path) -> None:
    last = summary["history"][-1]
    privacy = "no formal guarantee: labels can tell who was in the data; --epsilon bounds that"
    if summary["epsilon"] is not None:
        privacy = (
            f"ε = {summary['epsilon']:.3g} for a person at one site, "
            f"{summary['composed_epsilon']:.3g} for one at all sites, δ = {summary['delta']:.3g}"
        )
    console().print()
    print_facts(
        {
            "Rounds": f"{summary['rounds']}; the last changed {last['changed']:,} labels",
            "Pool": f"{last['labelled']:,} of {pool_rows:,} rows have a majority",
            "Labels exchanged": decimal(summary["bytes"]),
            "Privacy": privacy,
            "Run folder": out,
        }
    )


def _one_learner_a_site(learners: str, sites: int) -> tuple[str, ...]:
    names = tuple(name.strip() for name in learners.split(","))
    if len(names) not in (1, sites):
        raise InputError(
            f"--learner names {len(names)} learners for {sites} sites. Give one, or one a site."
        )
    return names if len(names) == sites else names * sites


def _refuse_repeated_files(sites: list[Path], pool: Path) -> None:
    files = [path.resolve() for path in (*sites, pool)]
    for index, site in enumerate(sites):
        if files[index] in files[index + 1 :]:
            raise InputError(
                f"{site} is given twice. Each site needs its own rows, and the pool is public."
            )
