"""Trim an e-mail to what its sender has just written. For triage only: a hazard can hide in what is trimmed."""

import re
from typing import Any

from guard_proxy.errors import InputError

_MARKER_LENGTH = 300
"""Longer lines are prose, and are not tried against the patterns of a whole line."""
_HISTORY = re.compile(
    r"""
    on\ .*\bwrote\s?:
    | (?:le|el|em|am|il|op|den|på)\ (?=.*\d).*\b(?:a\ écrit|escribió|escreveu|schrieb|ha\ scritto|schreef|skrev)\b.*:
    | -{2,}\ ?(?:original|forwarded|mensa[gj]em?|messaggio|message|ursprüngliche|weitergeleitete)\ [^-]+-{2,}
    | begin\ forwarded\ message:
    | _{8,}
    | (?:from|de|von|da|van|fra)\ ?:\ .*@.*
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SENDER = re.compile(r"(?:from|de|von) ?: ", re.IGNORECASE)
_SENT = re.compile(r"(?:sent|date|enviad[oa](?: el| em)?|envoyé|gesendet) ?: .*\d", re.IGNORECASE)
_SIGN_OFF = re.compile(
    r"""
    (?i:
        (?:many\ )?thanks(?:\ (?:again|a\ lot|so\ much|in\ advance|(?:and|&)\ regards))?
        | thank\ you(?:\ (?:again|very\ much|so\ much|in\ advance))?
        | (?:(?:best|kind|kindest|warm|warmest)\ )?regards | (?:all\ the\ )?best | best\ wishes | cheers
        | (?:yours\ )?sincerely | yours\ (?:truly|faithfully)
        | (?:bien\ )?cordialement | merci(?:\ beaucoup|\ d'avance)? | (?:muchas\ )?gracias | atentamente | un\ saludo
        | (?:cordiali\ )?saluti | saludos(?:\ cordiales)? | atenciosamente | (?:muito\ )?obrigad[oa] | abraços?
        | (?:mit\ freundlichen|viele|beste|liebe)\ grü(?:ß|ss)en? | met\ vriendelijke\ groet(?:en)?
    )
    [,.!]* (?:\ [A-ZÀ-Þ][\w.'-]*){0,3}
    """,
    re.VERBOSE,
)
_DEVICE = re.compile(
    r"sent from my (?:iphone|ipad|android|samsung|galaxy|pixel|blackberry|huawei|mobile|phone)(?: \w+){0,2}\.?"
    r"|get outlook for \w+|enviado d(?:o meu|esde mi) \w+|envoyé de mon \w+|von meinem \w+ gesendet",
    re.IGNORECASE,
)
_DISCLAIMER = re.compile(
    r"""
    \b(?:e-?mail|message|communication|transmission)\b.{0,80}\bconfidential\b.{0,80}\b(?:intended|privileged|addressee)
    | \bintended\ (?:solely|only|exclusively)\ for\ the\ (?:use|addressee|named|individual|person|recipient)
    | \bif\ you\ (?:have\ )?received\ this\ (?:e-?mail|message|communication|transmission)\ (?:in\ error|by\ mistake)
    | \bif\ you\ are\ not\ the\ intended\ recipient
    | \bmay\ contain\ (?:legally\ )?(?:confidential|privileged)\ (?:information|material|and|or)
    | \bconsider\ the\ environment\ before\ printing
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SIGNATURE_LINES = 8
_SIGNATURE_SHARE = 0.4
_SENTENCE_WORDS = 5


def clean_email_body(body: str | None, max_chars: int = 3000) -> str:
    """Drop quoted history, the signature and legal footers, tidy the spaces, and keep the first `max_chars`."""
    if max_chars < 0:
        raise InputError(f"max_chars must be 0 or more, not {max_chars}")
    text = (body or "").replace("\r\n", "\n").replace("\r", "\n")
    if "\n" not in text:
        # Some exports write a body on one line, with its line breaks spelt out.
        text = text.replace("\\n", "\n")
    lines = _before_history([re.sub(r"[ \t]+", " ", line).rstrip() for line in text.split("\n")])
    paragraphs = (_without_disclaimer(paragraph.strip()) for paragraph in "\n".join(lines).split("\n\n"))
    lines = "\n\n".join(filter(None, paragraphs)).split("\n")
    return "\n".join(_before_signature(lines)).rstrip()[:max_chars]


def email_state(
    subject: str | None,
    body: str | None,
    sender: str | None = None,
    clean: bool = True,
    max_chars: int = 3000,
    **extra: Any,
) -> dict[str, Any]:
    """A state with `subject`, `body` and `from`, and each further field that is not None."""
    state = {"subject": (subject or "").strip(), "body": clean_email_body(body, max_chars) if clean else body or ""}
    if sender:
        state["from"] = sender
    return state | {key: value for key, value in extra.items() if value is not None}


def _is(pattern: re.Pattern[str], line: str) -> bool:
    return len(line) <= _MARKER_LENGTH and pattern.fullmatch(line.strip()) is not None


def _before_history(lines: list[str]) -> list[str]:
    kept: list[str] = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        wrapped = following.endswith("wrote:") and "@" in line + following and _is(_HISTORY, f"{line} {following}")
        headers = _SENDER.match(line) and _SENT.match(following)
        # With nothing written yet, the reply must be below the quotation.
        if kept and (line == "--" or wrapped or headers or _is(_HISTORY, line)):
            break
        if (kept or line) and not line.lstrip().startswith(">"):
            kept.append(line)
    return kept


def _without_disclaimer(paragraph: str) -> str:
    flat = paragraph.replace("\n", " ")
    if not _DISCLAIMER.search(flat):
        return paragraph
    kept, start = [], 0
    # A footer often follows the message with no empty line, so a new line that opens with a capital ends a sentence.
    for end in [*(gap.end() for gap in re.finditer(r"[.!?]\s+|\n(?=[A-Z][a-z])", paragraph)), len(paragraph)]:
        if not _DISCLAIMER.search(flat[start:end]):
            kept.append(paragraph[start:end])
        start = end
    return "".join(kept).strip()


def _before_signature(lines: list[str]) -> list[str]:
    end = len(lines)
    earliest = max(1, len(lines) - max(_SIGNATURE_LINES, int(len(lines) * _SIGNATURE_SHARE)))
    for index in range(len(lines) - 1, earliest - 1, -1):
        if _is(_SIGN_OFF, lines[index]) or _is(_DEVICE, lines[index]):
            end = index
        elif sum(word.islower() and word.isalpha() for word in lines[index].split()) >= _SENTENCE_WORDS:
            # A "Thanks" with a sentence below it was not the end of the message.
            break
    return lines[:end]
