"""JSON files with a format version, and the validated objects that they hold."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from reticent.errors import InputError
from reticent.store.atomic import write_file

FORMAT_VERSION = 1


class Document(BaseModel):
    """An immutable object that is checked whenever it is made. Unknown keys are refused."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, data: object, source: str) -> Self:
        """Validates what came from a file or a peer. An error names `source` and the key."""
        if isinstance(data, Mapping):
            _check_version(data, source)
            data = {key: value for key, value in data.items() if key != "format_version"}
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            reason = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                reason = "no such key; check its spelling"
            raise InputError(f"{source} is not valid: {where}{where and ': '}{reason}.") from None

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **self.model_dump(mode="json")}

    def replace(self, **fields: object) -> Self:
        """A copy with some fields changed, validated again."""
        return self.parse({**dict(self), **fields}, f"The {type(self).__name__.lower()}")


def write_json(
    path: str | Path, document: Mapping[str, Any], *, force: bool = False, secret: bool = False
) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **document}, indent=2, allow_nan=False)
    write_file(path, text + "\n", force=force, secret=secret)


def read_json(path: str | Path) -> dict[str, Any]:
    """The object in a JSON file. A missing, damaged or newer file is refused by name."""
    try:
        document = json.loads(Path(path).read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Restore it, or copy its folder again.") from None
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None
    if not isinstance(document, dict):
        raise damaged(path, "it holds no JSON object")
    _check_version(document, str(path))
    return document


def damaged(path: str | Path, reason: object) -> InputError:
    return InputError(f"{path} is damaged or truncated ({reason}). Restore it from a good copy.")


def _check_version(document: Mapping[str, Any], source: str) -> None:
    version = document.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version!r:.20}, and this Reticent reads version "
            f"{FORMAT_VERSION}. Upgrade Reticent."
        )
