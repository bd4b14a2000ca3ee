"""Tables in text files: CSV, TSV and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
from bs4.dammit import UnicodeDammit

from reticent.data.layout import HEAD_LINES, Line, build_table, filled_lines, known_start
from reticent.data.limits import MAX_BYTES, MAX_COLUMNS, MAX_ROWS, check_limit
from reticent.data.schema import Schema
from reticent.data.spelling import name_key
from reticent.errors import InputError

# Commas come last: in a file separated by any other, they may be decimal marks or prose.
_DELIMITERS = "\t;|,"
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_HEAD_CHARACTERS = 2_000_000


def read_delimited(path: Path, schema: Schema) -> pd.DataFrame:
    text = _read_text(path)
    csv.field_size_limit(MAX_BYTES)
    head_text = text[:_HEAD_CHARACTERS]
    heads = {mark: _head(head_text, mark, schema) for mark in _DELIMITERS}
    delimiter = _choose_delimiter(heads, schema)
    # A file of one column has no delimiter, and its commas are text.
    splitter = delimiter or ("\t" if path.suffix.lower() in (".tsv", ".txt") else "\0")
    frame = build_table(_lines(text, splitter, schema, str(path)), schema, str(path))
    frame.attrs.update(delimiter=delimiter, decimal=schema.decimal)
    return frame


def read_json_lines(path: Path, schema: Schema) -> pd.DataFrame:
    records: dict[int, dict[str, object]] = {}
    for number, line in enumerate(_read_text(path).split("\n"), start=1):
        if line.strip():
            records[number] = _json_record(line, f"{path}, line {number}")
            check_limit(path, len(records), MAX_ROWS, "rows")
    counts = Counter(key for record in records.values() for key in record)
    check_limit(path, len(counts), MAX_COLUMNS, "columns")
    # Column names are published, so no single row may add one or decide their order.
    known = schema.known_names()
    for key, count in counts.items():
        if count < len(records) and name_key(key) not in known:
            number = next(number for number, record in records.items() if key not in record)
            raise InputError(
                f"{path}, line {number}: no {key!r}, which other lines have. Write null there, or "
                "describe or ignore that column in the schema."
            )
    return pd.DataFrame(list(records.values()), list(records), sorted(counts), dtype="str")


def _json_record(line: str, place: str) -> dict[str, object]:
    try:
        record = json.loads(line, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(f"{place}: not a JSON object. JSON Lines has one whole object a line.")
    return record


def _read_text(path: Path) -> str:
    # A byte-order mark decides; without one, UTF-8 if the bytes are valid as such.
    if not (content := path.read_bytes()):
        return ""  # The decoder would log that it had replaced characters.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup
    # Otherwise one stray row would change how all the others are read.
    if (
        decoded.original_encoding == "windows-1252"
        and not content.decode(errors="ignore").isascii()
    ):
        raise InputError(f"{path} mixes UTF-8 with another character set. Save all of it as UTF-8.")
    if text is None or "\0" in text:
        raise InputError(f"{path} holds bytes that are not text. Save it as UTF-8 CSV or xlsx.")
    return text


def _head(text: str, delimiter: str, schema: Schema) -> list[Line]:
    return list(islice(filled_lines(_lines(text, delimiter, schema, None)), HEAD_LINES))


def _choose_delimiter(heads: dict[str, list[Line]], schema: Schema) -> str | None:
    """The delimiter under which the schema knows the first line, else that of the evenest lines."""
    starts = {mark: start for mark, head in heads.items() if (start := known_start(head, schema))}
    if starts:
        mark = min(starts, key=lambda mark: (len(starts[mark].names) < 2, starts[mark].titles))
        return mark if len(starts[mark].names) > 1 else None
    evenness = {mark: _share_of_one_width(head) for mark, head in heads.items()}
    mark = max(evenness, key=evenness.__getitem__)
    return mark if evenness[mark] > 0.5 else None


def _share_of_one_width(head: list[Line]) -> float:
    widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
    return max(widths.values(), default=0) / max(len(head), 1)


def _lines(text: str, delimiter: str, schema: Schema, source: str | None) -> Iterator[Line]:
    """The file's records. Without a `source` to blame, broken quoting is let through."""
    stream = io.StringIO(text, newline="")
    if delimiter == "\t" and not schema.quoted:
        for number, line in enumerate(stream, start=1):
            yield number, [_unquote(cell) for cell in line.rstrip("\r\n").split("\t")]
        return
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=bool(source))
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {number}: broken quoting ({error}). Put the whole cell in quotes, "
            "and double any quote inside it."
        ) from None


def _unquote(cell: str) -> str:
    """In TSV a quote is an ordinary character, unless the whole cell is properly quoted."""
    return cell[1:-1].replace('""', '"') if cell[:1] == '"' and _QUOTED.fullmatch(cell) else cell
