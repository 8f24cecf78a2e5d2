"""Checks on the arguments of the toolkit's functions."""

from numbers import Integral

from guard_proxy.errors import InputError


def is_whole(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def check_count(name: str, value: int) -> None:
    if not is_whole(value) or value < 1:
        raise InputError(f"{name} must be a whole number, 1 or more, not {value!r}")
