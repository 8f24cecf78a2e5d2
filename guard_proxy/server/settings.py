"""What a server is told when it starts. The rest is in the policy, and can change while it runs."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, slots=True)
class Settings:
    policy: Path | None = None
    """None stands for the packaged default."""
    upstream: str | None = None
    host: str = "127.0.0.1"
    """The address that is listened on, which decides whether a key is required."""
    log_format: Literal["text", "json"] = "text"
    shared: Path | None = None
    """A private folder through which the workers of one server share rates, metrics and the last good policy."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
