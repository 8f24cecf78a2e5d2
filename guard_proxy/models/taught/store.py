"""Fitted heads on disk: in the file that `guard-proxy train` writes, or else in the cache folder."""

import hashlib
import logging
import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path

import numpy as np
import orjson

from guard_proxy.errors import ModelUnavailable, PolicyError
from guard_proxy.models.builtin.store import built
from guard_proxy.models.taught.fit import Embed, Fitted, fit_lesson
from guard_proxy.models.taught.head import Head
from guard_proxy.policy.lessons import Lesson

VERSION = 1
"""Of the file, and of the way of fitting."""
_CACHED_FROM = 30
"""Fewer examples are fitted in about the time that reading them back would take."""

logger = logging.getLogger(__name__)


def fingerprint(lesson: Lesson, encoder: str) -> str:
    """Changes whenever the lesson's answers would."""
    question = lesson.question
    taught = (lesson.examples, lesson.keywords, lesson.patterns, lesson.otherwise, lesson.likeness)
    body = (VERSION, encoder, question.type, question.options, question.descriptions, question.hazard, taught)
    return hashlib.sha256(orjson.dumps(body)).hexdigest()[:16]


def save_heads(path: Path, heads: Mapping[str, Fitted]) -> None:
    """By fingerprint. Replaces the file in one step, since a running proxy may be reading it."""
    arrays = {"version": np.array(VERSION)}
    for key, fitted in heads.items():
        arrays |= {f"{key}.{field.name}": getattr(fitted.head, field.name) for field in fields(Head)}
        arrays[key] = np.array([fitted.temperature, fitted.border, fitted.held_out, fitted.right])
    draft = Path(f"{path}.{os.getpid()}.tmp")
    with draft.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)
    draft.replace(path)


def load_head(path: Path, key: str) -> Fitted | None:
    """None if the file has no head with this fingerprint. Raises PolicyError."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if (version := int(arrays["version"])) != VERSION:
                raise PolicyError(
                    f"{path}: version {version}, but this release reads {VERSION}. Run `guard-proxy train`"
                )
            if key not in arrays:
                return None
            temperature, border, held_out, right = arrays[key].tolist()
            head = Head(**{field.name: arrays[f"{key}.{field.name}"] for field in fields(Head)})
            return Fitted(head, temperature, border, int(held_out), int(right))
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}. `guard-proxy train` writes this file") from None
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise PolicyError(f"{path}: damaged, or not a file that `guard-proxy train` wrote") from None


def head_for(lesson: Lesson, key: str, embed: Embed, trained: Path | None) -> Fitted:
    if trained is not None:
        if stored := load_head(trained, key):
            return stored
        logger.warning('%s is out of date for "%s"; run `guard-proxy train`', trained, lesson.question.id)
    if len(lesson.examples) < _CACHED_FROM:
        return fit_lesson(lesson, embed)
    try:
        folder = built(
            "own-question", key, lambda into: save_heads(into / "head.npz", {key: fit_lesson(lesson, embed)})
        )
    except ModelUnavailable as error:
        # A container's cache is often read-only.
        logger.warning(
            '"%s" is fitted at every start, unless `guard-proxy train` stores it: %s', lesson.question.id, error
        )
        return fit_lesson(lesson, embed)
    return load_head(folder / "head.npz", key) or fit_lesson(lesson, embed)
