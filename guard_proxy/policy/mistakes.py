"""How a mistake in a policy is worded."""

import difflib
from collections.abc import Iterable

Where = tuple[str | int, ...]
"""The keys and list indexes that lead to a value in the policy."""

_MOST_LISTED = 20


class Mistake(ValueError):
    """Something wrong at `where`; within a `when` expression, at the character `offset`."""

    def __init__(self, message: str, where: Where = (), offset: int | None = None, at_key: bool = False) -> None:
        super().__init__(message)
        self.where = where
        self.offset = offset
        self.at_key = at_key


def closest(name: str, known: Iterable[str]) -> str | None:
    by_folded = {each.casefold(): each for each in known}
    return next((by_folded[match] for match in difflib.get_close_matches(name.casefold(), by_folded, n=1)), None)


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """`unknown question "jailbrake"; try "jailbreak"`, or a list of the choices where none is close."""
    choices = list(known)
    if match := closest(name, choices):
        hint = f'try "{match}"'
    elif choices:
        hint = "choose from " + ", ".join(choices[:_MOST_LISTED]) + (", ..." if len(choices) > _MOST_LISTED else "")
    else:
        hint = "the policy defines none"
    return f'unknown {what} "{name}"; {hint}'
