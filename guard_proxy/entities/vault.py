"""The values that were taken out of one request, by placeholder."""

import contextlib
import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_state_path
from pydantic import BaseModel, ValidationError

from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.finding import SECRETS, Finding
from guard_proxy.entities.restorer import Restorer, spellings
from guard_proxy.entities.settings import Setting, Settings
from guard_proxy.errors import InputError, PolicyError

KEY_VARIABLE = "GUARD_PROXY_REDACTION_KEY"
_SUFFIX_LENGTHS = (8, 16, 32)


class _Export(BaseModel):
    version: Literal[1]
    values: dict[str, str]
    settings: dict[str, list[tuple[str, frozenset[str]]]]


class Vault:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._values: dict[str, str] = {}
        self._settings: dict[str, dict[Setting, None]] = {}
        self._reading: Settings | None = None
        self._spellings: list[str] = []
        self.withheld: set[str] = set()
        """The placeholders of secrets that a reply used outside their setting, and that were left as they were."""

    def __bool__(self) -> bool:
        return bool(self._values)

    def hide(self, text: str, finding: Finding) -> str:
        """The placeholder for a finding in `text`: the same for the same key and value, in any request."""
        value = text[finding.start : finding.end]
        digest = hmac.digest(self._key, value.encode(errors="surrogatepass"), "sha256").hex()
        # Of two values whose hashes begin alike, the second gets more of its hash.
        candidates = (f"<{_label(finding.kind)}_{digest[:length]}>" for length in _SUFFIX_LENGTHS)
        placeholder = next(name for name in candidates if self._values.setdefault(name, value) == value)
        if finding.kind in SECRETS:
            if self._reading is None or self._reading.text is not text:
                self._reading = Settings(text)
            self._settings.setdefault(placeholder, {})[self._reading.at(finding.start)] = None
        return placeholder

    def restorer(self, arguments: bool = False) -> Restorer:
        """For a text that arrives in pieces. In the JSON `arguments` of a tool call, values are escaped."""
        if len(self._spellings) != 2 * len(self._values):
            self._spellings = sorted(spelling for name in self._values for spelling in spellings(name))
        return Restorer(self._values, self._settings, self._spellings, arguments, self.withheld.add)

    def restore(self, text: str, arguments: bool = False) -> str:
        restorer = self.restorer(arguments)
        return restorer.feed(text) + restorer.finish()

    def export(self) -> dict[str, Any]:
        """As JSON, for a caller that restores the reply itself. It holds the real values, and not the key."""
        settings = {name: [[s.name, sorted(s.hosts)] for s in found] for name, found in self._settings.items()}
        return {"version": 1, "values": dict(self._values), "settings": settings}

    @classmethod
    def from_export(cls, exported: Mapping[str, Any]) -> "Vault":
        """A vault that restores as the exported one did."""
        try:
            parsed = _Export.model_validate(exported)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"not an exported vault: {'.'.join(map(str, fault['loc'][:1]))}: {fault['msg']}") from None
        vault = cls(secrets.token_bytes(32))
        vault._values = parsed.values
        vault._settings = {
            name: dict.fromkeys(Setting(*setting) for setting in found)
            for name, found in parsed.settings.items()
            if name in parsed.values
        }
        return vault


@lru_cache(maxsize=256)
def _label(kind: str) -> str:
    return re.sub("[^A-Z0-9]+", "_", kind.upper()).strip("_") or "ENTITY"


def redaction_key(config: EntitiesConfig) -> bytes:
    """The policy's key, else the environment's, else one kept in the user's state folder, made on first use."""
    if config.key:
        return config.key.get_secret_value().encode()
    if key := os.environ.get(KEY_VARIABLE):
        return key.encode()
    path = user_state_path("guard-proxy") / "redaction.key"
    try:
        if not path.exists():
            _create(path)
        stored = path.read_bytes().strip()
    except OSError as error:
        raise PolicyError(f"cannot keep a redaction key in {path}: {error.strerror}. Set {KEY_VARIABLE}") from None
    if not stored:
        raise PolicyError(f"the redaction key in {path} is empty. Delete the file, or set {KEY_VARIABLE}")
    return stored


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_hex(32))
        draft.flush()
        # A link appears whole or not at all, so workers that start together end up with one key.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
