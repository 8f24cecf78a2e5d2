"""Hunts for text that takes a parser or a pattern more than linear time: short runs of syntax, repeated."""

import random
import time
from collections.abc import Callable
from contextlib import suppress

import orjson

from benchmarks.harness.clock import cpu_seconds
from benchmarks.harness.page import duration, table
from benchmarks.stress.trial import Result, Rig
from guard_proxy.entities.finders import Finders
from guard_proxy.entities.vault import Vault
from guard_proxy.errors import GuardProxyError
from guard_proxy.models.builtin.embedder import load_tokenizer
from guard_proxy.policy.load import load_policy, parse_policy
from guard_proxy.text.email import clean_email_body
from guard_proxy.text.language import analyse
from guard_proxy.wire import sse
from guard_proxy.wire.chat import CHAT
from guard_proxy.wire.jsontext import readable

_ATOMS = (
    *"aAf019 \t\n\r.,:;=-_+/\\@%&#*|'\"<>()[]{}!?é́а中\u200b\U000e0041",
    *("a" * 20, "4111", "\\u0041", "%41", "&#65;", "eyJ", "sk-", "password", "key", "http://", "tel", "DE89", "::"),
    *("-----BEGIN PRIVATE KEY-----", "<EMAIL_", "a@b.co", "data:", "On ", " wrote:", "not ", "spam", " or ", "\n\n"),
)
_UNITS, _SHORT, _GROWTH = 2_000, 2_000, 16
_SECONDS_EACH = 4
_TOLERANCE = 4
"""Quadratic work would be 16 times as dear for each character."""


def linearity(rig: Rig) -> Result:
    rows, worst = [], 0.0
    for name, read in _readers().items():
        read("Warm up, write to ana@example.com.")
        dice, deadline = random.Random(0), time.monotonic() + _SECONDS_EACH
        found: list[tuple[float, float, tuple[str, str, str]]] = []
        while len(found) < _UNITS * rig.scale and time.monotonic() < deadline:
            start, unit, end = ("".join(dice.choices(_ATOMS, k=dice.randint(least, 3))) for least in (0, 1, 0))
            short, long = (start + unit * (size // len(unit)) + end for size in (_SHORT, _SHORT * _GROWTH))
            found.append((*_growth(read, short, long), (start, unit, end)))
        growth, _, cause = max(found)
        if growth > _TOLERANCE:
            print(f"{name}: its start, repeated part and end are {cause!r}")
        rows.append((name, str(len(found)), f"{growth:.1f}", duration(max(seconds for _, seconds, _ in found))))
        worst = max(worst, growth)
    header = ("Reader", "Texts", "Worst growth in the cost of a character", f"Longest, {_SHORT * _GROWTH:,} characters")
    return Result(table(header, rows), {f"The cost of a character never grew {_TOLERANCE} times": worst < _TOLERANCE})


def _growth(read: Callable[[str], object], short: str, long: str) -> tuple[float, float]:
    def timed(text: str, rounds: int) -> float:
        # Times under a tenth of a millisecond are mostly noise.
        return max(cpu_seconds(lambda: read(text), rounds), 1e-4)

    for rounds in (1, 3):
        small, large = timed(short, rounds), timed(long, rounds)
        if large < 1.5 * _GROWTH * small:
            break
    return large / small / _GROWTH, large


def _readers() -> dict[str, Callable[[str], object]]:
    finders, vault = Finders(load_policy().entities), Vault(b"stress")
    vault.hide("ana@example.com", finders.find("ana@example.com")[0])

    def in_pieces(text: str) -> list[str]:
        return [text[at : at + 16] for at in range(0, len(text), 16)]

    def events(text: str) -> object:
        framer = sse.Framer()
        return [sse.parse(framer.feed(piece.encode())) for piece in in_pieces(text)]

    def condition(text: str) -> None:
        with suppress(GuardProxyError):
            rule = {"name": "r", "when": text, "action": "flag"}
            parse_policy(orjson.dumps({"version": 1, "rules": [rule]}).decode())

    return {
        "The finders": finders.find,
        "Unmasking and tokenising": load_tokenizer(None),
        "Restoring a stream": lambda text: list(map(vault.restorer().feed, in_pieces(text))),
        "JSON inside a string": lambda text: readable(f'["\\n{text}'),
        "A request's fields": lambda text: CHAT.read({"messages": [{"role": "user", "name": text}], "other": text}),
        "Server-sent events": events,
        "A policy's `when`": condition,
        "E-mail cleaning": lambda text: clean_email_body(text, len(text)),
        "Language and script": analyse,
    }
