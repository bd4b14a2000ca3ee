"""A site's own files, read into the columns and classes of the agreement."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reticent.cotrain.durable.agreement import Agreement
from reticent.cotrain.rows import is_text
from reticent.cotrain.tables import Labelled, labelled_rows, rows_of
from reticent.cotrain.training import Training
from reticent.data.cells import listing
from reticent.data.encoding import Encoding
from reticent.data.reader import read_table
from reticent.data.schema import Schema
from reticent.data.spelling import category_key, name_key
from reticent.errors import PeerError


@dataclass(frozen=True)
class SiteJob:
    """All that a site decides for itself. `schema` and `pool` are what it expects to be agreed."""

    data: Path
    learner: str
    training: Training
    schema: Schema
    pool: Path | None = None
    test: Path | None = None


@dataclass(frozen=True, eq=False)
class Holding:
    encoding: Encoding
    rows: Labelled
    test: Labelled | None


def read_holding(job: SiteJob, agreement: Agreement) -> Holding:
    """Refuses an agreement that contradicts what the site expects."""
    agreed = agreement.encoding
    if difference := _difference(job.schema, agreed.schema):
        raise PeerError(
            f"The coordinator's {difference}, so nothing was sent. Settle it with its owner."
        )
    encoding = Encoding(_as_written_here(agreed.schema, job.schema))
    if job.pool is not None:
        expected = rows_of(read_table(job.pool, encoding.schema), encoding)
        if not _same_rows(expected, agreement.terms.pool):
            raise PeerError(
                f"The coordinator has a different pool than {job.pool}, so nothing was sent. "
                "Settle it with its owner."
            )

    def read(path: Path) -> Labelled:
        return labelled_rows(read_table(path, encoding.schema), encoding)

    return Holding(encoding, read(job.data), read(job.test) if job.test else None)


def fingerprint(rows: Labelled | None, job: SiteJob | None = None) -> str:
    """Of the rows, and of the job's settings. A run may move to another device."""
    content = hashlib.sha256()
    for part in rows or ():
        plain = part.dtype.kind == "f"
        content.update(part.tobytes() if plain else json.dumps(part.tolist()).encode())
    if job is not None:
        settings = asdict(replace(job.training, recipe=None))
        recipe = asdict(job.training.recipe) if job.training.recipe else {}
        given = {key: value for key, value in recipe.items() if value not in (None, "auto")}
        given.pop("device", None)
        content.update(json.dumps([job.learner, settings, given], sort_keys=True).encode())
    return content.hexdigest()


def _difference(own: Schema, agreed: Schema) -> str | None:
    classes = agreed.column(agreed.label).categories or ()
    expected = own.column(own.label).categories or own.column(agreed.label).categories
    if expected and set(map(category_key, classes)) != set(map(category_key, expected)):
        return f"classes are {listing(classes)}, not {listing(expected)}"
    kept_out = set(map(name_key, (own.label, *own.ignore)))
    for name, column in agreed.inputs().items():
        if name_key(name) in kept_out and (_names_label(own) or not own.is_label(name)):
            return f"columns include {name!r}, which this site does not give as an input"
        if not own.is_label(name) and own.column(name).type not in (None, column.type):
            return f"column {name!r} is of type {column.type}, not {own.column(name).type}"
    used = set(map(name_key, agreed.inputs()))
    texts = [name for name, column in own.inputs().items() if column.type == "text"]
    if any(c.type == "text" for c in agreed.inputs().values()) and (
        unused := [name for name in texts if name_key(name) not in used]
    ):
        return f"columns lack the text {listing(unused)}"
    return None


def _names_label(schema: Schema) -> bool:
    return schema.label != Schema().label


def _as_written_here(agreed: Schema, own: Schema) -> Schema:
    """The agreed columns, with this site's ways of writing them."""
    label = own.label if _names_label(own) else agreed.label
    columns = {}
    for name, column in (*agreed.inputs().items(), (label, agreed.column(agreed.label))):
        local = own.column(own.label if name == label else name)
        missing = (*column.missing, *local.missing)
        columns[name] = column.replace(missing=missing, format=local.format or column.format)
    return agreed.replace(
        label=label,
        columns=columns,
        names=own.names or tuple(label if agreed.is_label(n) else n for n in agreed.names),
        ignore=tuple(dict.fromkeys((*agreed.ignore, *own.ignore))),
        missing=(*agreed.missing, *own.missing),
        decimal=own.decimal or agreed.decimal,
        quoted=own.quoted or agreed.quoted,
        label_map=agreed.label_map | own.label_map,
    )


def _same_rows(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.shape != second.shape or is_text(first) or is_text(second):
        return np.array_equal(first, second)
    return np.allclose(first, second, rtol=0, atol=1e-5)  # Machines round logarithms differently.
