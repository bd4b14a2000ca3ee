"""A schema file for a person to edit, drafted from a table."""

import math
import textwrap
import warnings

import pandas as pd
import tomli_w

from reticent.data.cells import Cells
from reticent.data.draft import FEW_VALUES, MAX_CATEGORIES, fill_schema
from reticent.data.layout import NoHeaderError
from reticent.data.reader import read_table
from reticent.data.schema import Column, Schema
from reticent.data.spelling import name_key
from reticent.store.documents import FORMAT_VERSION

WARNING = (
    "The ranges and categories in this schema were read from the file, without privacy. A schema "
    "is public and is copied into every model trained with it: keep only values that are known "
    "without looking at the rows, and delete the rest."
)
_LIKELY_LABELS = ("label", "class", "target", "y")


def draft_schema(file: str, label: str | None) -> tuple[Schema, int]:
    """A schema of the file, with round ranges, and the number of its rows."""
    schema = Schema() if label is None else Schema(label=label)
    try:
        frame = read_table(file, schema)
    except NoHeaderError as error:
        names = [f"column_{i + 1}" for i in range(error.width)]
        warnings.warn(f"{file} has no header: rename column_1 to {names[-1]}.", stacklevel=2)
        schema = schema.replace(names=names)
        frame = read_table(file, schema)
    if label is None and (label := _guess_label(frame)) is not None:
        schema = schema.replace(label=label)
        warnings.warn(f"{label!r} is taken as the label; --label sets it.", stacklevel=2)
    if label is not None and _label_type(frame, label) == "number":
        schema = schema.with_columns({label: Column(type="number")})
    schema = fill_schema(schema, frame, lenient=True)
    rounded = {
        name: column.replace(range=_round_outward(*column.range), center=None, spread=None)
        for name, column in schema.columns.items()
        if column.range is not None
    }
    return schema.with_columns(rounded), len(frame)


def to_toml(schema: Schema) -> str:
    comment = textwrap.indent(textwrap.fill(WARNING, 96), "# ")
    stated = schema.model_dump(mode="json", exclude_defaults=True)
    fields = {"format_version": FORMAT_VERSION, "label": schema.label, **stated}
    return f"{comment}\n\n{tomli_w.dumps(fields)}"


def _guess_label(frame: pd.DataFrame) -> str | None:
    named = [name for name in frame.columns if name_key(name) in _LIKELY_LABELS]
    candidates = (*named, frame.columns[-1], frame.columns[0])
    return next((name for name in candidates if _label_type(frame, name)), None)


def _label_type(frame: pd.DataFrame, name: str) -> str | None:
    """How the column could serve as a label, if at all."""
    cells = Cells(frame, name, Schema())
    distinct = len(set(cells.keys()) - {None})
    if distinct > FEW_VALUES and set(cells.kinds()) <= {"number", "missing"}:
        return "number"
    return "category" if 0 < distinct <= MAX_CATEGORIES else None


def _round_outward(low: float, high: float) -> tuple[float, float]:
    """A slightly wider range, so that its ends are seldom one person's values."""
    digits = 1 - math.floor(math.log10(2 * (high - low) or 10))
    step = 10.0**-digits
    ends = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return round(ends[0] * step, digits), round(ends[1] * step, digits)
