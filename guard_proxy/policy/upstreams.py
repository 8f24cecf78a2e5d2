"""The policy's `upstreams` section: where allowed requests go."""

import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SecretStr, field_validator, model_validator

ECHO = "echo"
"""The name of the built-in upstream, which answers when a policy has none."""

_KEY_IN_QUERY = re.compile(r"(key|token|secret|code|sig|signature)=", re.IGNORECASE)


class UpstreamConfig(BaseModel):
    """A server that we forward to as it is (`url`), or a provider reached through LiteLLM (`litellm`)."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)

    url: str | None = Field(None, description="The base URL, as an SDK takes it. With `litellm`, the provider's.")
    litellm: str | None = Field(None, description="A LiteLLM model name, such as anthropic/claude-sonnet-4-5.")
    dialect: Literal["openai", "anthropic", "any"] = Field(
        "openai", description="The API that the server at `url` speaks; `any` if it speaks both."
    )
    model: str | None = Field(None, description="Replaces the model that the client asked for.")
    api_key: SecretStr | None = Field(None, description="The upstream's key, usually ${A_VARIABLE}.")
    forward_key: bool = Field(False, description="Send the client's own API key, where it has one.")
    headers: dict[str, SecretStr] = Field(default_factory=dict, description="Headers to add to every request.")
    params: dict[str, JsonValue] = Field(
        default_factory=dict, description="More arguments for LiteLLM, such as api_version."
    )
    fallback: tuple[str, ...] = Field((), description="Upstreams to try, in order, when this one fails.")
    connect_timeout: float = Field(5, gt=0, description="Seconds to wait for a connection.")
    timeout: float = Field(600, gt=0, description="Seconds of silence to bear, before the reply or within it.")
    max_reply_seconds: float = Field(3600, gt=0, description="The longest that a whole reply may take.")
    max_reply_bytes: int = Field(256 * 2**20, gt=0, description="The largest that a whole reply may be.")
    rest_after: int = Field(3, gt=0, description="Failures in a row after which its fallbacks are tried first.")
    rest_seconds: float = Field(30, ge=0, description="For how long they are then tried first.")

    @classmethod
    def relay(cls, url: str) -> Self:
        """What `--upstream URL` means: the client's own key, model and dialect go through."""
        return cls.model_validate({"url": url, "forward_key": True, "dialect": "any"})

    @property
    def holds_key(self) -> bool:
        """Whether whoever reaches us can spend a credential of ours. LiteLLM finds keys in the environment."""
        in_query = _KEY_IN_QUERY.search(urlsplit(self.url or "").query)
        return bool(self.api_key or self.headers or self.litellm or in_query)

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("an upstream's URL starts with http:// or https://, as in http://localhost:11434/v1")
        if parts.username or parts.password:
            raise ValueError("put the credential in `api_key` or `headers`, not in the URL")
        return url

    @field_validator("api_key")
    @classmethod
    def _trim_key(cls, key: SecretStr | None) -> SecretStr | None:
        # Keys read from files and Kubernetes secrets often end in a newline.
        return key and SecretStr(key.get_secret_value().strip())

    @field_validator("fallback", mode="before")
    @classmethod
    def _one_or_many(cls, names: object) -> object:
        return (names,) if isinstance(names, str) else names

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if not self.url and not self.litellm:
            raise ValueError("an upstream needs `url` or `litellm`")
        if self.litellm and self.model:
            raise ValueError("`litellm` already names the model; remove `model`")
        if self.params and not self.litellm:
            raise ValueError("`params` are arguments for LiteLLM, and this upstream has no `litellm`")
        secrets = [*self.headers.values(), *([self.api_key] if self.api_key else [])]
        if not all(text.isprintable() for text in [*self.headers, *(each.get_secret_value() for each in secrets)]):
            raise ValueError("`api_key` and `headers` cannot hold line breaks or control characters")
        return self
