"""The federation's tables, under one encoding that no private row has shaped."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reticent.data.cells import Cells, find_column, source_of
from reticent.data.draft import fill_schema
from reticent.data.encoding import Encoding
from reticent.data.schema import Schema
from reticent.errors import InputError

# Features, and each row's class name.
Labelled = tuple[NDArray[np.float32], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Tables:
    encoding: Encoding
    sites: tuple[Labelled, ...]
    pool: NDArray[np.float32]
    test: Labelled | None


def encode_tables(
    schema: Schema,
    sites: Sequence[pd.DataFrame],
    pool: pd.DataFrame,
    test: pd.DataFrame | None,
    *,
    private: bool,
) -> Tables:
    """Columns come from the schema and the pool. So do the classes, if the sites are `private`."""
    if not private and schema.column(schema.label).lacks:
        labelled = [*sites, *([] if test is None else [test])]
        labels = [Cells(frame, schema.label, schema).spellings() for frame in labelled]
        unmapped = schema.replace(label_map={}, ignore=())  # The spellings are mapped already.
        found = fill_schema(unmapped, pd.DataFrame({schema.label: np.concatenate(labels)}))
        schema = schema.with_columns({schema.label: found.column(schema.label)})
    schema = fill_schema(schema, pool)
    for frame in sites:
        find_column(frame, schema.label)
        if extra := [name for name in schema.gaps(frame) if not schema.is_label(name)]:
            message = f"{source_of(frame)}: the pool lacks the columns {extra}, which are left out."
            warnings.warn(message, stacklevel=2)
    if private and schema.column(schema.label).lacks:
        raise InputError(
            f"Under --epsilon the classes of {schema.label!r} cannot be read from private rows. "
            "List them with --classes A,B or in the schema."
        )
    encoding = Encoding(schema)

    def encode(frame: pd.DataFrame) -> Labelled:
        return encoding.encode(frame), np.array(encoding.classes)[encoding.targets(frame)]

    return Tables(
        encoding,
        tuple(map(encode, sites)),
        encoding.encode(pool),
        None if test is None else encode(test),
    )
