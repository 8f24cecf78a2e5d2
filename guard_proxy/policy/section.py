"""What the sections of a policy have in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, coerce_numbers_to_str=True)


def one_or_many(given: object) -> object:
    return given if isinstance(given, list | tuple) else [given]
