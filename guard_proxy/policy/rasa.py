"""Rasa's training data in YAML (format 2 and 3), read as it is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from guard_proxy.policy.mistakes import Mistake

_KINDS = ("intent", "synonym", "regex", "lookup")
_SLOT = re.compile(r"\{\w+\}")


@dataclass
class RasaData:
    """Each mapping is by the item's name. Examples still have their entities marked."""

    intent: dict[str, list[str]] = field(default_factory=dict)
    synonym: dict[str, list[str]] = field(default_factory=dict)
    regex: dict[str, list[str]] = field(default_factory=dict)
    lookup: dict[str, list[str]] = field(default_factory=dict)
    responses: dict[str, str] = field(default_factory=dict)
    """By intent: the text of `utter_<intent>`."""
    files: list[Path] = field(default_factory=list)


def read_rasa(paths: Sequence[Path]) -> RasaData:
    """Stories, rules, slots and the like are about dialogue, and are passed over."""
    data = RasaData()
    for index, path in enumerate(paths):
        found = sorted(path.rglob("*")) if path.is_dir() else None
        for file in [path] if found is None else (each for each in found if each.suffix.lower() in (".yml", ".yaml")):
            try:
                _add(data, _load(file))
            except ValueError as error:
                raise Mistake(f"{file}: {error}", ("nlu", index)) from None
            data.files.append(file)
    if paths and not any(getattr(data, kind) for kind in _KINDS):
        raise Mistake(f"found no `nlu:` items in {', '.join(map(str, paths))}", ("nlu",))
    return data


def _load(file: Path) -> dict[str, Any]:
    try:
        # Every scalar stays text, so that an intent may be called `no`.
        document = yaml.load(file.read_text(encoding="utf-8-sig"), yaml.BaseLoader) or {}
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise ValueError("not valid YAML") from None
    if not isinstance(document, dict):
        raise ValueError("expected Rasa's YAML format, with `nlu:` or `responses:` at the top")
    return document


def _add(data: RasaData, document: dict[str, Any]) -> None:
    items, responses = document.get("nlu") or [], document.get("responses") or {}
    if not isinstance(items, list) or not isinstance(responses, dict):
        raise ValueError("`nlu` must be a list, and `responses` a mapping")
    for number, item in enumerate(items, 1):
        kind = next((kind for kind in _KINDS if isinstance(item, dict) and isinstance(item.get(kind), str)), None)
        if kind is None:
            raise ValueError(f"item {number} of `nlu` names no {', '.join(_KINDS[:-1])} or {_KINDS[-1]}")
        if examples := list(_examples(item.get("examples", ""), f'{kind} "{item[kind]}"')):
            getattr(data, kind).setdefault(item[kind], []).extend(examples)
    for name, variants in responses.items():
        if text := next(_plain_texts(variants), None):
            data.responses[name.removeprefix("utter_")] = text


def _examples(given: object, owner: str) -> Iterator[str]:
    if isinstance(given, list):
        for example in given:
            text = example.get("text") if isinstance(example, dict) else example
            if not isinstance(text, str):
                raise ValueError(f"an example of {owner} has no `text`")
            if text.strip():
                yield text.strip()
    elif isinstance(given, str):
        # As in Rasa, a line with no dash is no example: people keep comments there.
        lines = (line.strip() for line in given.splitlines())
        examples = [line[1:].strip() for line in lines if line.startswith("-") and line[1:].strip()]
        if given.strip() and not examples:
            raise ValueError(f'the examples of {owner} must each begin with "- "')
        yield from examples
    else:
        raise ValueError(f"the examples of {owner} must be a list")


def _plain_texts(variants: object) -> Iterator[str]:
    """The variants that need no slot, condition or channel: we keep no dialogue state."""
    for variant in variants if isinstance(variants, list) else ():
        if isinstance(variant, dict) and not variant.keys() & {"condition", "channel"}:
            text = variant.get("text")
            if isinstance(text, str) and not _SLOT.search(text):
                yield text.strip()
