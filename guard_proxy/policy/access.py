"""The policy's `keys` and `limits` sections: who may call, and how much."""

import hashlib
import re
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.strip().encode()).digest()


class Rates(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    requests_per_minute: int | None = Field(None, gt=0, description="Requests that one key may make in a minute.")
    tokens_per_minute: int | None = Field(None, gt=0, description="Tokens that one key may use in a minute.")


class KeyConfig(Rates):
    """One named client key. Its own rates replace those under `limits`."""

    key: SecretStr | None = Field(None, description="The key itself, usually ${A_VARIABLE}.")
    sha256: str | None = Field(None, description="The key's SHA-256, in hex.")
    admin: bool = Field(False, description="This key also opens the console.")

    @property
    def digest(self) -> bytes:
        return key_digest(self.key.get_secret_value()) if self.key else bytes.fromhex(self.sha256 or "")

    @model_validator(mode="before")
    @classmethod
    def _bare_key(cls, given: object) -> object:
        return {"key": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.key is None) == (self.sha256 is None):
            raise ValueError("a key needs either `key` or `sha256`")
        if self.sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            raise ValueError('`sha256` is 64 hex digits, as `printf %s "$KEY" | sha256sum` prints them')
        if self.key is not None and not self.key.get_secret_value().strip():
            raise ValueError("the key is empty")
        return self


class LimitsConfig(Rates):
    """Rates for every key that has none of its own, and the bounds on what clients can make a worker hold."""

    redis: SecretStr | None = Field(None, description="A redis:// URL through which replicas share their rates.")
    max_body_bytes: int = Field(64 * 2**20, gt=0, description="The largest request body, also once inflated.")
    max_held_bytes: int = Field(2**30, gt=0, description="The most bytes of request bodies that a worker has open.")
    max_open_requests: int = Field(4096, gt=0, description="The most requests and streams that a worker has open.")
    client_timeout: float = Field(30, gt=0, description="Seconds that a client may stall, sending or receiving.")
    drift_share: float = Field(
        0.1, gt=0, le=1, description="The share of recent decisions with an unsure rule that is reported as drift."
    )

    @field_validator("redis")
    @classmethod
    def _check_redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("a Redis URL starts with redis://, rediss:// or unix://")
        return url
