"""Every finder that a policy asks for, behind one call."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from guard_proxy.entities.addresses import emails, ips
from guard_proxy.entities.assignments import assignments
from guard_proxy.entities.banking import ibans
from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.finding import Finding
from guard_proxy.entities.lists import PatternFinder, WordFinder
from guard_proxy.entities.marked import parse_marked
from guard_proxy.entities.national_ids import lettered_ids
from guard_proxy.entities.numbers import numbers
from guard_proxy.entities.scan import Finder, Hit, Scan
from guard_proxy.entities.secrets import secrets

_OWN = ("pattern", "words", "crf")
_GUESSES = ("crf", "ner", "assignment")


class Finders:
    """Safe to share between threads."""

    def __init__(self, config: EntitiesConfig) -> None:
        config.check()
        self.config = config
        examples = [parse_marked(example) for example in config.examples]
        self._values = {
            **{text[m.start : m.end].casefold(): m.value for text, marks in examples for m in marks if m.value},
            **{other.casefold(): value for value, others in config.synonyms.items() for other in (value, *others)},
        }
        self._ignored = frozenset(value.casefold() for value in config.ignore)
        self._minor = frozenset(config.not_sensitive)
        self.words = WordFinder({kind: self._with_synonyms(words) for kind, words in config.words.items()})
        lists: list[Finder] = [PatternFinder(config.patterns)] if config.patterns else []
        lists += [self.words] if config.words else []
        # Where two find the same words, the earlier here names them.
        self._finders: list[Finder] = [
            *lists,
            secrets,
            assignments,
            emails,
            ibans,
            partial(ips, private=config.private_ips),
            lettered_ids,
            partial(numbers, regions=config.phone_regions),
        ]
        self._learnt: list[Finder] = []
        self.learnt_kinds = config.taught.union(config.ner.labels.values() if config.ner else ())
        if any(example.marks for example in examples):
            from guard_proxy.entities.crf import CrfFinder

            cache = Path(os.environ.get("GUARD_PROXY_CACHE") or user_cache_path("guard-proxy")) / "entities"
            self._learnt.append(CrfFinder(examples, lists, config.min_confidence, cache))
        if config.ner:
            from guard_proxy.entities.ner import NerFinder

            self._learnt.append(NerFinder(config.ner))

    def _with_synonyms(self, words: Iterable[str]) -> list[str]:
        listed = {word.casefold() for word in words}
        return [*listed, *(other for other, value in self._values.items() if value.casefold() in listed)]

    def find(self, text: str, learnt: bool = True) -> tuple[Finding, ...]:
        """In order of place, with no overlaps. Without `learnt`, the CRF and the NER model, which are slow, sit out."""
        scan = Scan(text)
        hits = [hit for finder in self._finders + (self._learnt if learnt else []) for hit in finder(scan)]
        if self._ignored:
            hits = [hit for hit in hits if not self._is_ignored(text[hit[1] : hit[2]].casefold())]
        if not hits:
            return ()
        return tuple(
            Finding(kind, start, end, self._value(text[start:end], finder), confidence, finder)
            for kind, start, end, confidence, finder in self._merged(hits)
        )

    def _value(self, written: str, finder: str) -> str:
        return self._values.get(written.casefold(), written) if finder in _OWN else written

    def _is_ignored(self, value: str) -> bool:
        return value in self._ignored or "@" + value.rpartition("@")[2] in self._ignored

    def _merged(self, hits: list[Hit]) -> Iterator[Hit]:
        """Overlapping hits become one, so that no part of either is left in the clear."""
        ordered = sorted(hits, key=lambda hit: hit[1])
        best, (start, end) = ordered[0], ordered[0][1:3]
        for hit in ordered[1:]:
            if hit[1] >= end:
                yield best[0], start, end, best[3], best[4]
                best, start = hit, hit[1]
            elif self._rank(hit) > self._rank(best):
                best = hit
            end = max(end, hit[2])
        yield best[0], start, end, best[3], best[4]

    def _rank(self, hit: Hit) -> tuple[bool, bool, int]:
        kind, start, end, _, finder = hit
        return kind not in self._minor, finder not in _GUESSES, end - start
