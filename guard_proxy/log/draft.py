"""From a decision to its rows, in two steps.

The first runs beside the request: it is quick, and holds on to a bounded amount however large the request was. The
second, which may have to search text, runs in the writer's thread.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from guard_proxy.entities.finders import Finders
from guard_proxy.entities.finding import Finding
from guard_proxy.entities.repeats import doubtful_values
from guard_proxy.log.blocks import Blocks, Notes
from guard_proxy.log.entry import SECOND, Detail, Kept, LoggedPart, LoggedRule, Shape, Summary
from guard_proxy.log.excerpt import Excerpt
from guard_proxy.log.setup import Setup, checks_of
from guard_proxy.policy.decision import Decision
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.judge import hazard_truth
from guard_proxy.policy.logging import LogConfig
from guard_proxy.policy.parts import Part
from guard_proxy.policy.rules import STRENGTH
from guard_proxy.policy.verdict import Fired
from guard_proxy.text.segment import Segment, Span

MOST_PARTS = 32
_LONGEST_NAME = 120
_LEAST_EXCERPT = 100
_USAGE = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")


class Outcome(NamedTuple):
    """What became of the request."""

    upstream: str | None = None
    status: int | None = None
    upstream_seconds: float | None = None
    usage: Mapping[str, Any] | None = None
    reply_rules: Sequence[Fired] = ()


class Entry(NamedTuple):
    summary: Summary
    detail: bytes
    answers: bytes
    text: str | None
    setup: Setup


class Draft(NamedTuple):
    drafter: "Drafter"
    summary: Summary
    detail: Detail
    answers: bytes
    excerpts: dict[int, Excerpt]
    """By part."""
    values: dict[str, Finding]
    """Those that their context gave away in any part, kept or not. They are masked wherever else they stand."""

    @property
    def weight(self) -> int:
        """About how many bytes it holds."""
        held = sum(2 * len(excerpt.around) + 150 * len(excerpt.findings or ()) for excerpt in self.excerpts.values())
        return 1500 + 500 * len(self.detail.parts) + len(self.answers) + held + 4 * sum(map(len, self.values))

    def finish(self) -> Entry:
        parts, rules, texts, start = self.detail.parts, self.detail.rules, [], 0
        for index, excerpt in self._masked().items():
            texts.append(text := _storable(excerpt.text))
            cuts = excerpt.start > 0, excerpt.origin + excerpt.end < parts[index].chars
            parts[index] = parts[index]._replace(kept=Kept(start, start + len(text), *cuts, bool(excerpt.masks)))
            for number, rule in enumerate(rules):
                if rule.part == index and rule.stretch and (span := excerpt.locate(rule.stretch)):
                    rules[number] = rule._replace(mark=(start + span[0], start + span[1]))
            start += len(text) + 1
        setup = self.drafter.setup
        summary = Summary._make((*self.summary[:-1], setup.id))
        return Entry(summary, self.detail.dump(), self.answers, "\n".join(texts) if texts else None, setup)

    def _masked(self) -> dict[int, Excerpt]:
        searched = {
            index: each._replace(findings=self.drafter.finders.find(each.around))
            for index, each in self.excerpts.items()
            if each.findings is None
        }
        found = ((each.around, finding) for each in searched.values() for finding in each.findings or ())
        values = self.values | doubtful_values(found)
        return {index: each.with_repeats(values) for index, each in (self.excerpts | searched).items()}


class Drafter:
    """For the decisions of one policy and model."""

    def __init__(self, config: LogConfig, first: Decision) -> None:
        self._config, self._policy, self._thresholds = config, first.policy, first.thresholds
        self._model = first.model_version
        self._checks = checks_of(first.policy)
        self._blocks = Blocks(first.policy.known)

    def suits(self, decision: Decision) -> bool:
        return decision.thresholds is self._thresholds and decision.model_version == self._model

    @cached_property
    def setup(self) -> Setup:
        return Setup.of(self._policy, self._thresholds, self._model)

    @cached_property
    def finders(self) -> Finders:
        return Finders(self._policy.entities)

    def draft(self, decision: Decision, outcome: Outcome) -> Draft:
        case, submission = decision.case, decision.submission
        fired = [(rule, *_origin(rule, case.parts)) for rule in decision.rules]
        read = [(part.segment, evidence) for part, evidence in zip(case.parts, case.evidence, strict=True)]
        subjects = [_subject(read, evidence) for evidence in (case.subject, case.route_subject)]
        focus = {part: stretch[0] if stretch else 0 for _, part, stretch in _weakest_first(fired) if part is not None}
        ranked = _ranked(read, [*reversed(focus), *subjects])
        numbers: dict[int | None, int] = {index: number for number, index in enumerate(sorted(ranked))}
        answers = array("d")
        rules = [_logged(rule, False, numbers.get(part), stretch) for rule, part, stretch in fired]
        rules += [_logged(rule, True, None, None) for rule in outcome.reply_rules]
        usage = outcome.usage if isinstance(outcome.usage, Mapping) else {}
        detail = Detail(
            decision.action,
            decision.upstream,
            submission.kind,
            {name: _name(fact) if isinstance(fact, str) else fact for name, fact in case.facts.items()},
            numbers.get(subjects[0]),
            numbers.get(subjects[1]),
            [self._part(*read[index], answers) for index in sorted(ranked)],
            rules,
            _names(submission.unreadable),
            len(read) - len(ranked),
            _names(decision.unscreened),
            decision.error and _storable(decision.error[:500]),
            round(1000 * decision.model_seconds, 3),
            {name: usage[name] for name in _USAGE if type(usage.get(name)) is int and 0 <= usage[name] < 2**40},
        )
        excerpts = {numbers[index]: excerpt for index, excerpt in self._excerpts(read, ranked, focus)}
        found = ((segment.text, finding) for segment, evidence in read for finding in evidence.findings or ())
        values = doubtful_values(found) if self._config.text == "redacted" else {}
        summary = _summary(decision, outcome, rules, bool(excerpts))
        return Draft(self, summary, detail, answers.tobytes(), excerpts, values)

    def _part(self, segment: Segment, evidence: Evidence, blocks: "array[float]") -> LoggedPart:
        block, notes = None, Notes("", {})
        if evidence.reading is not None:
            numbers, notes = self._blocks.of(evidence.reading.answers)
            block = len(blocks) // len(numbers)
            blocks.extend(numbers)
        shape = Shape(
            segment.role,
            segment.history,
            segment.signed,
            segment.tool and _name(segment.tool),
            notes.unfamiliar,
            None if evidence.findings is None else ",".join(sorted({found.kind for found in evidence.findings})),
            "".join(["0?1"[hazard_truth(test, evidence, None, self._thresholds)] for test in self._checks]),
            evidence.facts.get("language"),
            evidence.facts.get("script"),
        )
        return LoggedPart(shape, block, _name(segment.place), segment.turn, len(segment.text), notes.models)

    def _excerpts(
        self, read: Sequence[tuple[Segment, Evidence]], ranked: Sequence[int], focus: Mapping[int, int]
    ) -> Iterable[tuple[int, Excerpt]]:
        room = 0 if self._config.text == "none" else self._config.max_chars
        for position, index in enumerate(ranked if room else ()):
            segment, evidence = read[index]
            if not segment.text or (segment.role == "system" and index not in focus):
                continue
            # Each part that fired is sure of a share.
            most = room // max(1, len(focus) - position)
            if most >= min(len(segment.text), _LEAST_EXCERPT):
                findings = () if self._config.text == "full" else evidence.findings
                yield index, Excerpt.of(segment.text, most, focus.get(index, 0), findings)
                room -= min(most, len(segment.text))


def _summary(decision: Decision, outcome: Outcome, rules: Sequence[LoggedRule], has_text: bool) -> Summary:
    on_reply = [rule.action for rule in outcome.reply_rules if decision.shadow or not rule.shadow]
    sent = outcome.upstream or (None if decision.blocked or decision.response is not None else decision.upstream)
    return Summary(
        int(decision.time * SECOND),
        decision.id,
        max([decision.action, *on_reply], key=STRENGTH.__getitem__),
        int(decision.shadow),
        decision.submission.stage,
        f",{','.join(dict.fromkeys(rule.name for rule in rules))}," if rules else "",
        min((2 if rule.action == "allow" else 1 for rule in rules if rule.outcome == "abstained"), default=0),
        int(has_text),
        decision.submission.key,
        sent,
        outcome.status,
        decision.submission.tokens,
        1000 * decision.seconds,
        None if outcome.upstream_seconds is None else 1000 * outcome.upstream_seconds,
        "",
    )


def _logged(rule: Fired, reply: bool, part: int | None, stretch: Span | None) -> LoggedRule:
    return LoggedRule(rule.name, rule.action, rule.outcome, rule.shadow, reply, part, stretch)


def _weakest_first(fired: list[tuple[Fired, int | None, Span | None]]) -> list[tuple[Fired, int | None, Span | None]]:
    return sorted(fired, key=lambda each: STRENGTH[each[0].action])


def _origin(rule: Fired, parts: Sequence[Part]) -> tuple[int | None, Span | None]:
    """The part where a rule fired, and the stretch in that part's own text."""
    if rule.segment is None or rule.stretch is None:
        return rule.segment, None
    first, last = rule.stretch
    for index, (segment, source, (gap_start, gap_end)) in enumerate(parts):
        if source == rule.segment and segment.place == rule.place:
            shift = gap_end - gap_start if first >= gap_end else 0
            if (first >= gap_end or first < gap_start) and first - shift < len(segment.text):
                return index, (first - shift, last - shift)
    return rule.segment, None


def _subject(read: list[tuple[Segment, Evidence]], subject: Evidence | None) -> int | None:
    """Its index in `read`, to which it is added if it is the evidence of no part."""
    if subject is None or (subject.reading is None and not subject.facts):
        return None
    for index in range(len(read) - 1, -1, -1):
        if read[index][1] is subject:
            return index
    read.append((Segment("", place=""), subject))
    return len(read) - 1


def _ranked(read: Sequence[tuple[Segment, Evidence]], first: Sequence[int | None]) -> list[int]:
    """The parts to keep, the most telling first: these, then the current turn, then history from the newest."""
    if len(read) == 1:
        return [0]
    backwards = range(len(read) - 1, -1, -1)
    current = (index for index in backwards if not read[index][0].history)
    ranked = dict.fromkeys(chain(first, current, backwards[: 2 * MOST_PARTS]))
    return [index for index in ranked if index is not None][:MOST_PARTS]


def _names(names: Sequence[str]) -> list[str]:
    more = [f"and {len(names) - MOST_PARTS} more"] if len(names) > MOST_PARTS else []
    return [*map(_name, names[:MOST_PARTS]), *more]


def _name(name: str) -> str:
    return _storable(name[:_LONGEST_NAME])


def _storable(text: str) -> str:
    """No database takes half of a surrogate pair, and PostgreSQL takes no NUL. The length stays."""
    return (text if text.isascii() else text.encode(errors="replace").decode()).replace("\0", "\ufffd")
