"""A question's keywords and patterns."""

import numpy as np

from guard_proxy.entities.lists import PatternFinder, WordFinder
from guard_proxy.entities.scan import Finder, Scan
from guard_proxy.models.taught.grams import Floats
from guard_proxy.policy.lessons import Labelled, Lesson


class Marks:
    def __init__(self, lesson: Lesson) -> None:
        # One finder an option, since two options may share a keyword.
        self._finders: list[Finder] = [
            WordFinder({option: words}) for option, words in _grouped(lesson.keywords).items()
        ]
        if lesson.patterns:
            self._finders.append(PatternFinder(_grouped(lesson.patterns)))
        self._width = len(lesson.question.options) if self._finders else 0

    def find(self, text: str) -> list[tuple[int, int, int]]:
        """The option, start and end of each."""
        if not self._finders:
            return []
        scan = Scan(text)
        return [(int(option), start, end) for finder in self._finders for option, start, end, _, _ in finder(scan)]

    def counts(self, text: str) -> Floats:
        """By option, or empty if the question has no keywords or patterns."""
        options = np.array([option for option, _, _ in self.find(text)], np.intp)
        return np.bincount(options, minlength=self._width).astype(np.float32)


def _grouped(labelled: tuple[Labelled, ...]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text, option in labelled:
        groups.setdefault(str(option), []).append(text)
    return groups
