"""A host and a port."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Self

from reticent.errors import InputError

_FORM = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]{1,253})):([0-9]{1,5})")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _FORM.fullmatch(text)
        if not match or not 0 < int(match[3]) < 1 << 16 or not _is_host(match[1], match[2]):
            raise InputError(
                f"{text!r:.300} is not an address. Write HOST:PORT, "
                "such as example.org:7433 or [::1]:7433."
            )
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _is_host(in_brackets: str | None, name: str) -> bool:
    try:
        if in_brackets:
            ipaddress.IPv6Address(in_brackets)
        elif re.fullmatch(r"[0-9.]+", name):
            ipaddress.IPv4Address(name)
        else:
            name.encode("idna")
    except ValueError:
        return False
    return True
