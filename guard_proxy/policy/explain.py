"""Pydantic's complaints, in the policy's own terms. They never quote a free-form value, which may be a secret."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from guard_proxy.policy.mistakes import Mistake, Where, closest, unknown

_EXPECTED = {
    "tuple_type": 'a list, with "- " before each entry',
    "list_type": 'a list, with "- " before each entry',
    "dict_type": 'a mapping of "key: value" lines',
    "model_type": 'a mapping of "key: value" lines',
    "string_type": "text",
}


def explain(error: ValidationError, root: type[BaseModel]) -> list[Mistake]:
    details = error.errors(include_url=False)
    misspelt = {
        (*each["loc"][:-1], closest(str(each["loc"][-1]), _fields(root, each["loc"][:-1])))
        for each in details
        if each["type"] == "extra_forbidden"
    }
    # Pydantic also misses the key that was misspelt, and the entry of a list that it has just refused.
    echoes = {("missing", where) for where in misspelt} | {("too_short", each["loc"][:-1]) for each in details}
    return [_mistake(each, root) for each in details if (each["type"], each["loc"]) not in echoes]


def _mistake(detail: ErrorDetails, root: type[BaseModel]) -> Mistake:
    where, kind = detail["loc"], detail["type"]
    key = next((step for step in reversed(where) if isinstance(step, str)), "")
    if kind == "extra_forbidden":
        fields = _fields(root, where[:-1])
        if not closest(key, fields) and (section := closest(key, root.model_fields)):
            return Mistake(f'unknown key "{key}"; try "{section}" at the top level', where, at_key=True)
        return Mistake(unknown("key", key, fields), where, at_key=True)
    if kind == "missing":
        return Mistake(f'"{key}" is missing' + ('; add "version: 1"' if where == ("version",) else ""), where)
    if where == ("version",):
        return Mistake('this release reads "version: 1"', where)
    if kind == "literal_error" and isinstance(detail["input"], str):
        return Mistake(unknown(key, detail["input"], re.findall("'([^']*)'", detail["ctx"]["expected"])), where)
    if kind == "value_error":
        return Mistake(detail["msg"].removeprefix("Value error, "), where)
    if kind in _EXPECTED:
        return Mistake(f'"{key}" must be {_EXPECTED[kind]}', where)
    return Mistake(f'"{key}": {detail["msg"][0].lower()}{detail["msg"][1:]}', where)


def _fields(root: type[BaseModel], where: Where) -> list[str]:
    """The keys that the section at `where` takes."""
    models, named = [root], False
    for step in where:
        fields = [model.model_fields[step] for model in models if isinstance(step, str) and step in model.model_fields]
        if named or not fields:
            extras = [model.__annotations__.get("__pydantic_extra__") for model in models if not named]
            models, named = [inner for extra in extras for inner in _models(extra)] or models, False
        else:
            models = [inner for field in fields for inner in _models(field.annotation)]
            named = all(getattr(field.annotation, "__origin__", None) is dict for field in fields)
    return [field.alias or name for model in models for name, field in model.model_fields.items()]


def _models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)
