"""A decision: what to do with a submission, the reasons, and all that was found on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from guard_proxy.entities.finding import Finding
from guard_proxy.entities.vault import Vault
from guard_proxy.policy.evaluate import Case
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.parts import Part
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import STRENGTH
from guard_proxy.policy.schema import Action
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.policy.verdict import Fired
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Answer
from guard_proxy.questions.worst import worst
from guard_proxy.text.segment import Edit, Segment, Submission


@dataclass(frozen=True, eq=False, kw_only=True)
class Decision:
    """Its repr holds no text from the request."""

    id: str
    action: Action
    """In shadow mode, the one that it would have taken."""
    rules: tuple[Fired, ...]
    upstream: str
    route_on_hazard: bool = field(default=False, repr=False)
    edits: tuple[Edit, ...] = field(default=(), repr=False)
    """Only those to enforce."""
    response: str | None = field(default=None, repr=False)
    """The answer of an enforced `respond`."""
    error: str | None = None
    """Why the model gave no answers, where the policy lets the request go on without them."""
    vault: Vault = field(repr=False)
    case: Case = field(repr=False)
    """All that the policy was evaluated on."""
    policy: Policy = field(repr=False)
    thresholds: Thresholds = field(repr=False)
    model_version: str = field(repr=False)
    time: float = field(repr=False)
    """Seconds since the epoch."""
    seconds: float = field(repr=False)
    """From start to end, with the wait in the queue."""
    model_seconds: float = field(repr=False)
    text: str | None = field(default=None, repr=False)
    """After `Guard.check` of a text: that text as it would be forwarded."""
    messages: list[dict[str, Any]] | None = field(default=None, repr=False)
    """After `Guard.check` of messages: those as they would be forwarded."""

    @property
    def shadow(self) -> bool:
        return self.policy.mode == "shadow"

    @property
    def blocked(self) -> bool:
        """The request must be refused."""
        return self.action == "block" and not self.shadow

    @property
    def blockers(self) -> tuple[str, ...]:
        """The names of the rules that refuse it."""
        return tuple(rule.name for rule in self.rules if rule.action == "block" and not rule.shadow)

    @property
    def policy_version(self) -> str:
        return self.policy.digest

    @property
    def submission(self) -> Submission:
        return self.case.submission

    @property
    def parts(self) -> Sequence[Part]:
        """The texts that were read: the submission's segments, and then any retrieved text from inside them."""
        return self.case.parts

    @property
    def evidence(self) -> Sequence[Evidence]:
        """One for each part."""
        return self.case.evidence

    @property
    def latest(self) -> Segment | None:
        """The latest message that a person wrote."""
        return next((part.segment for part in reversed(self.case.parts) if part.segment.latest), None)

    @property
    def readings(self) -> tuple[Reading | None, ...]:
        """One for each of the submission's segments; None where the model was not asked."""
        return tuple(evidence.reading for evidence in self.case.evidence[: len(self.submission.segments)])

    @cached_property
    def findings(self) -> tuple[tuple[Finding, ...], ...]:
        """One tuple for each of the submission's segments."""
        segments = self.submission.segments
        found: list[list[Finding]] = [[] for _ in segments]
        for part, evidence in zip(self.case.parts, self.case.evidence, strict=True):
            for finding in evidence.findings or ():
                for start, end in part.original(finding.start, finding.end):
                    value = finding.value or segments[part.source].text[start:end]
                    found[part.source].append(replace(finding, start=start, end=end, value=value))
        return tuple(tuple(sorted(each, key=lambda finding: finding.start)) for each in found)

    @cached_property
    def answers(self) -> Mapping[str, Answer]:
        """By question: a trait's answer for the latest message, and a hazard's for the segment where it is worst."""
        subject = self.case.subject.reading
        answers = dict(subject.answers) if subject else {}
        readings = [each.reading.answers for each in self.case.evidence if each.reading and each.reading is not subject]
        for id, question in self.policy.known.items() if readings else ():
            if question.hazard:
                given = [answer for each in (answers, *readings) if (answer := each.get(id))]
                if given:
                    answers[id] = worst(given)
        return answers

    @cached_property
    def unscreened(self) -> tuple[str, ...]:
        """What no rule read, each with its place and the reason."""
        by_role = self.policy.needs[self.submission.stage].by_role
        unread = []
        for (segment, *_), evidence in zip(self.case.parts, self.case.evidence, strict=True):
            needs = by_role[segment.role]
            if not needs.screened:
                unread.append(f"{segment.place}: {segment.role} text")
            elif self.error and not all(map(evidence.answer, needs.questions)):
                unread.append(f"{segment.place}: the model failed")
        return (*self.submission.unreadable, *dict.fromkeys(unread))

    def headers(self) -> dict[str, str]:
        headers = {
            "x-guard-action": self.action,
            "x-guard-rules": ",".join([rule.name for rule in self.rules]),
            "x-guard-upstream": self.upstream,
            "x-guard-decision-id": self.id,
        }
        if self.shadow:
            headers["x-guard-mode"] = "shadow"
        elif tried := [rule.action for rule in self.rules if rule.shadow]:
            headers["x-guard-shadow-action"] = max(*tried, self.action, key=STRENGTH.__getitem__)
        if self.error:
            headers["x-guard-error"] = "model-unavailable"
        return headers

    def to_json(self) -> dict[str, Any]:
        """The reply of `/v1/guard`. Findings are given by place and without their values, but for synonyms."""
        body: dict[str, Any] = {
            "id": self.id,
            "action": self.action,
            "mode": self.policy.mode,
            "upstream": self.upstream,
            "rules": [rule.to_json() for rule in self.rules],
            "answers": {id: self.thresholds.gated(answer) for id, answer in self.answers.items()},
            "findings": self._findings_json(),
            "unscreened": list(self.unscreened),
            "policy": self.policy_version,
            "model": self.model_version,
        }
        optional = {
            "text": self.text,
            "messages": self.messages,
            "response": self.response,
            "error": self.error,
            "conversation_risk": self.case.facts.get("conversation_risk"),
        }
        return body | {name: value for name, value in optional.items() if value is not None}

    def _findings_json(self) -> list[dict[str, Any]]:
        listed = []
        for segment, findings in zip(self.submission.segments, self.findings, strict=True):
            for finding in findings:
                body = asdict(finding) | {"place": segment.place}
                if (
                    finding.kind in self.policy.sensitive_kinds
                    and finding.value == segment.text[finding.start : finding.end]
                ):
                    del body["value"]
                listed.append(body)
        return listed
