"""What the CRF sees of each token."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_COMMON_WORDS = 100
_LONGEST_PHRASE = 8
_REPEATS = re.compile(r"(.)\1+")


class Sentence(NamedTuple):
    words: list[str]
    hints: list[str]
    """By token: what the policy's patterns and word lists make of it, or nothing."""
    joined: list[bool]
    """By token: no space comes before it."""


class Features:
    def __init__(self, sentences: Sequence[Sentence], tags: Sequence[Sequence[str]]) -> None:
        self._phrases: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        outside: Counter[str] = Counter()
        for sentence, tagged in zip(sentences, tags, strict=True):
            lower = [word.lower() for word in sentence.words]
            outside.update(word for word, tag in zip(lower, tagged, strict=True) if tag == "O" and len(word) > 3)
            for first, last, kind in tagged_spans(tagged):
                self._phrases[tuple(lower[first:last])][kind] += 1
        self._openings = {phrase[:length] for phrase in self._phrases for length in range(1, len(phrase) + 1)}
        self._common = {word for word, _ in outside.most_common(_COMMON_WORDS)}

    def of(self, sentence: Sentence, own_tags: Sequence[str] = ()) -> list[list[str]]:
        """An example gives its `own_tags`, since new text will not find itself among the known phrases either."""
        lower = [word.lower() for word in sentence.words]
        words = ["<s>", "<s>", *lower, "</s>", "</s>"]
        shapes = [_shape(word) for word in sentence.words]
        brief = ["<s>", *(_REPEATS.sub(r"\1", shape) for shape in shapes), "</s>"]
        hints = ["", *sentence.hints, ""]
        # The same words are a film in "find …" and a playlist in "add … to", however far off that verb stands.
        subject = [f"in={word}" for word in sorted(self._common.intersection(lower))]
        rows, anchor = [], "<s>"
        for index, word in enumerate(lower):
            far_left, left, _, right, far_right = words[index : index + 5]
            rows.append(
                [
                    "bias",
                    f"w={word}",
                    f"-1={left}",
                    f"+1={right}",
                    f"-2={far_left}",
                    f"+2={far_right}",
                    f"-10={left} {word}",
                    f"0+1={word} {right}",
                    f"-21={far_left} {left}",
                    f"+12={right} {far_right}",
                    f"p3={word[:3]}",
                    f"s3={word[-3:]}",
                    f"s2={word[-2:]}",
                    f"shape={shapes[index]}",
                    f"brief={brief[index + 1]}{sentence.joined[index]:d}",
                    f"-1brief={brief[index]} {brief[index + 1]}",
                    f"+1brief={brief[index + 1]} {brief[index + 2]}",
                    f"anchor={anchor}",
                    *(f"hint{place}={hint}" for place, hint in enumerate(hints[index : index + 3]) if hint),
                    *subject,
                ]
            )
            anchor = word if word in self._common else anchor
        for first, last, kind in self._known(lower, set(tagged_spans(own_tags))):
            size = min(last - first, 3)
            for index in range(first, last):
                rows[index].append(f"known={kind} {size} {index == first:d}")
        return rows

    def _known(self, lower: list[str], own: set[tuple[int, int, str]]) -> Iterator[tuple[int, int, str]]:
        for first in range(len(lower)):
            for last in range(first + 1, min(first + _LONGEST_PHRASE, len(lower)) + 1):
                phrase = tuple(lower[first:last])
                if phrase not in self._openings:
                    break
                for kind, count in self._phrases.get(phrase, {}).items():
                    if count > ((first, last, kind) in own):
                        yield first, last, kind


def tagged_spans(tags: Sequence[str]) -> list[tuple[int, int, str]]:
    """The first token, the token after the last, and the kind of each entity in tags such as O, B-city, I-city."""
    spans: list[tuple[int, int, str]] = []
    for index, tag in enumerate(tags):
        if tag[0] == "I" and spans and spans[-1][1:] == (index, tag[2:]):
            spans[-1] = (spans[-1][0], index + 1, tag[2:])
        elif tag != "O":
            spans.append((index, index + 1, tag[2:]))
    return spans


def _shape(word: str) -> str:
    return "".join("9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in word[:8])
