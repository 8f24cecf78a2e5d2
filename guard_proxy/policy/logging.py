"""The policy's `log` section: where decisions are kept, for how long, and with how much of their text."""

from pathlib import Path
from typing import Literal

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationInfo, field_validator, model_validator

TextMode = Literal["none", "redacted", "full"]


class LogConfig(BaseModel):
    """The decision log. `log: false` turns it off."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    enabled: bool = Field(default=True, description="Whether decisions are kept at all.")
    path: Path | None = Field(
        default=None, description="A SQLite file. By default, decisions.db in the user's data folder."
    )
    url: SecretStr | None = Field(default=None, description="A postgresql:// URL, in place of SQLite.")
    text: TextMode = Field(
        default="none",
        description="Whether to keep what people wrote: `none`, `redacted` (`true` means this) or `full`.",
    )
    max_chars: int = Field(
        default=16_000, ge=200, le=1_000_000, description="The most text that is kept of one decision."
    )
    keep_days: float = Field(
        default=30, gt=0, le=36_500, description="Decisions and their labels are deleted at this age."
    )

    @property
    def file(self) -> Path:
        return self.path or user_data_path("guard-proxy") / "decisions.db"

    @model_validator(mode="before")
    @classmethod
    def _bare_switch(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("path") and given.get("url"):
            raise ValueError("give either `path` (SQLite) or `url` (PostgreSQL)")
        return {"enabled": given} if isinstance(given, bool) else given

    @field_validator("text", mode="before", json_schema_input_type=TextMode | bool)
    @classmethod
    def _yes_or_no(cls, given: object) -> object:
        return ("redacted" if given else "none") if isinstance(given, bool) else given

    @field_validator("path")
    @classmethod
    def _beside_policy(cls, path: Path | None, info: ValidationInfo) -> Path | None:
        if path is not None and path.parts and path.parts[0].endswith(":"):
            raise ValueError("`path` is a file's name; a PostgreSQL URL goes in `url`")
        return path and Path((info.context or {}).get("folder", ".")) / path.expanduser()

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("`url` starts with postgresql://; a SQLite file goes in `path`")
        return url
