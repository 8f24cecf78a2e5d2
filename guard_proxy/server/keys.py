"""Our own client keys: knowing one when it comes, and when one is required. Pure."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from guard_proxy.errors import PolicyError
from guard_proxy.policy.access import KeyConfig, key_digest
from guard_proxy.policy.upstreams import UpstreamConfig
from guard_proxy.server.refusal import Refusal
from guard_proxy.server.settings import is_loopback
from guard_proxy.upstream.headers import CREDENTIALS, bare_key

_HEADERS = ("x-guard-key", *CREDENTIALS)
_VARIABLES = {"GUARD_PROXY_KEY": "default", "GUARD_PROXY_ADMIN_KEY": "admin"}


@dataclass(frozen=True, slots=True)
class Key:
    name: str
    digest: bytes
    admin: bool


class Keys:
    def __init__(
        self, named: Mapping[str, KeyConfig], upstreams: Mapping[str, UpstreamConfig], environ: Mapping[str, str]
    ) -> None:
        self._keys = [Key(name, config.digest, config.admin) for name, config in named.items()]
        self._check_distinct()
        for variable, name in _VARIABLES.items():
            if value := environ.get(variable, "").strip():
                self._keys.append(Key(name, key_digest(value), admin=name == "admin"))
        self._ever_ours = {key.digest for key in self._keys}
        self._holders = [name for name, config in upstreams.items() if config.holds_key]
        # An admin key from the environment guards the console alone: setting it locks no client out.
        self.required = bool(named or environ.get("GUARD_PROXY_KEY", "").strip())
        self.has_admin = any(key.admin for key in self._keys)

    def check_exposure(self, host: str) -> None:
        if self._holders and not self.required and not is_loopback(host):
            raise PolicyError(
                f'upstream "{self._holders[0]}" holds a key that anyone who can reach {host} could spend. '
                "Set GUARD_PROXY_KEY, name `keys` in the policy, or listen on 127.0.0.1"
            )

    def identify(self, headers: Mapping[str, str]) -> str | None:
        """The name of the client's key; None where the server has no keys. Raises Refusal."""
        if not self.required:
            self._check_origin(headers.get("origin"))
            return None
        given = [bare_key(headers[name]) for name in _HEADERS if name in headers]
        for value in given:
            if matches := self._matching(key_digest(value)):
                return matches[0].name
        problem = "does not know this API key" if given else "requires an API key"
        message = f"guard-proxy {problem}. Send one of its keys as the client's API key, or in x-guard-key"
        raise Refusal(401, "invalid_api_key", message, {"www-authenticate": "Bearer"})

    def is_own(self, value: str) -> bool:
        return bool(self._ever_ours) and key_digest(value) in self._ever_ours

    def remember_retired(self, earlier: "Keys") -> None:
        """A key that a reload has removed opens nothing, but clients still send it, and it must not go upstream."""
        self._ever_ours |= earlier._ever_ours

    def is_admin(self, value: str) -> bool:
        return self.is_admin_digest(key_digest(value))

    def is_admin_digest(self, digest: bytes) -> bool:
        return any(key.admin for key in self._matching(digest))

    def _matching(self, digest: bytes) -> list[Key]:
        # Digests of one length, and no early exit: the time taken says nothing of any key.
        return [key for key in self._keys if hmac.compare_digest(key.digest, digest)]

    def _check_distinct(self) -> None:
        names: dict[bytes, str] = {}
        for key in self._keys:
            if names.setdefault(key.digest, key.name) != key.name:
                raise PolicyError(f'keys "{names[key.digest]}" and "{key.name}" are the same key')

    def _check_origin(self, origin: str | None) -> None:
        """Any web page can have its visitor's browser post to loopback, and so spend the upstreams' keys."""
        if origin is not None and self._holders and _is_foreign_page(origin):
            message = "a web page on another site may call this guard-proxy only with a key; set GUARD_PROXY_KEY"
            raise Refusal(403, "foreign_origin", message)


def _is_foreign_page(origin: str) -> bool:
    try:
        parts = urlsplit(origin)
    except ValueError:
        return True
    # Desktop apps send origins such as app://chat and http://tauri.localhost, which no other site's page can.
    local = is_loopback(host := parts.hostname or "") or host.endswith(".localhost")
    return origin == "null" or (parts.scheme in ("http", "https") and not local)
