"""From evidence to a verdict. Pure: no model, clock or network, so it can be run again on stored answers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from guard_proxy.entities.finding import Finding
from guard_proxy.policy.evidence import Evidence
from guard_proxy.policy.expression import FALSE, TRUE, UNSURE, Test, Truth, certain
from guard_proxy.policy.judge import Facts, hazard_truth, request_truth, response_from
from guard_proxy.policy.needs import Needs
from guard_proxy.policy.parts import Part
from guard_proxy.policy.policy import Policy
from guard_proxy.policy.rules import OUTSIDERS, STRENGTH, TOKEN_IDS, UNREADABLE, Route, Rule
from guard_proxy.policy.schema import Action
from guard_proxy.policy.stretches import merged, offending, to_drop
from guard_proxy.policy.thresholds import Thresholds
from guard_proxy.policy.verdict import Fired, Outcome, Verdict
from guard_proxy.text.segment import Edit, Segment, Span, Submission

NOTICE = "[removed by the content policy]"


class Case(NamedTuple):
    """All that is known of one submission."""

    submission: Submission
    parts: Sequence[Part]
    evidence: Sequence[Evidence]
    """One for each part."""
    subject: Evidence
    """On the message that traits are read from."""
    facts: Facts
    route_subject: Evidence | None = None
    """On the message that routes read traits from, where that is another."""


class _Hit(NamedTuple):
    """A rule that is not false of one part."""

    rule: Rule
    truth: Truth
    spans: tuple[Span, ...] = ()


class _Judged(NamedTuple):
    hits: tuple[_Hit, ...]
    hazards: tuple[Test, ...]
    """The routes' hazards that are not false of it."""


class _Effect(NamedTuple):
    hit: _Hit
    action: Action
    part: int | None = None
    findings: Sequence[tuple[int, Finding]] = ()


def evaluate(policy: Policy, thresholds: Thresholds, case: Case, only_sure: bool = False) -> Verdict:
    """With `only_sure`, rules that are unsure do not fire: that is how a request is let through with no model."""
    needs = policy.needs[case.submission.stage]
    request = {test: request_truth(test, case.subject, case.facts, thresholds) for test in needs.request_tests}
    setting = (thresholds, needs, *request.values())
    effects = list(_request_effects(policy, needs, case, request))
    hazards: set[Test] = set()
    for index, (part, evidence) in enumerate(zip(case.parts, case.evidence, strict=True)):
        segment = part.segment
        key, memo = (setting, segment.role, segment.tool), evidence.memo
        if memo is None or memo[0] != key:
            memo = evidence.memo = (key, _judge(policy, needs, segment, evidence, request, thresholds))
        hits, found = memo[1]
        if found:
            hazards.update(found)
        for hit in hits:
            if effect := _part_effect(policy, case, index, hit):
                effects.append(effect)
    if only_sure:
        effects = [effect for effect in effects if effect.hit.truth is TRUE]
    return _verdict(policy, thresholds, case, effects, *_route(policy, needs.routes, case, hazards, thresholds))


def _judge(
    policy: Policy,
    needs: Needs,
    segment: Segment,
    evidence: Evidence,
    request: Mapping[Test, Truth],
    thresholds: Thresholds,
) -> _Judged:
    def judge(test: Test) -> Truth:
        return request[test] if test in request else hazard_truth(test, evidence, segment.tool, thresholds)

    hits = []
    for rule in needs.by_role[segment.role].rules:
        if truth := rule.when.truth(judge):
            level = UNSURE if rule.config.on_abstain in ("block", "drop") else truth
            hits.append(_Hit(rule, truth, offending(rule, level, evidence, judge, thresholds, policy.sensitive_kinds)))
    routes = needs.routes if segment.role in OUTSIDERS else ()
    return _Judged(tuple(hits), tuple(test for route in routes for test in route.hazards if judge(test)))


def _intended(hit: _Hit) -> Action:
    return hit.rule.config.action if hit.truth is TRUE else hit.rule.config.on_abstain


def _request_effects(policy: Policy, needs: Needs, case: Case, request: Mapping[Test, Truth]) -> Iterator[_Effect]:
    for rule in needs.rules:
        if rule.per_segment or not (truth := rule.when.truth(request.__getitem__)):
            continue
        read = [index for index, part in enumerate(case.parts) if part.segment.role in rule.roles]
        if rule.config.roles and not read:
            continue
        hit = _Hit(rule, truth)
        action = _intended(hit)
        if action == "redact":
            findings = [each for index in read for each in _redactable(policy, case, index, rule)]
            yield _Effect(hit, "redact" if findings else "flag", None, findings)
        else:
            yield _Effect(hit, _possible(action, case.submission, None))


def _part_effect(policy: Policy, case: Case, index: int, hit: _Hit) -> _Effect | None:
    segment, action = case.parts[index].segment, _intended(hit)
    if action == "redact":
        if findings := _redactable(policy, case, index, hit.rule):
            return _Effect(hit, action, index, findings)
        action = "flag"
    if segment.history and action not in ("block", "drop"):
        return None
    return _Effect(hit, _possible("drop" if segment.history else action, case.submission, segment), index)


def _possible(action: Action, submission: Submission, segment: Segment | None) -> Action:
    """What cannot be dropped or answered is blocked, so that the upstream still never sees it."""
    if action == "drop" and (
        segment is None or segment.role == "system" or segment.signed or submission.kind != "chat"
    ):
        return "block"
    return "block" if action == "respond" and submission.kind == "embedding" else action


def _redactable(policy: Policy, case: Case, index: int, rule: Rule) -> list[tuple[int, Finding]]:
    if case.parts[index].segment.signed:
        return []
    return [
        (index, finding)
        for finding in case.evidence[index].findings or ()
        if (rule.redacts_all and finding.kind in policy.sensitive_kinds)
        or any(test.accepts(finding) for test in rule.asks_for)
    ]


def _route(
    policy: Policy, routes: Sequence[Route], case: Case, hazards: set[Test], thresholds: Thresholds
) -> tuple[str, bool]:
    """The upstream, and whether a hazard had a say in it."""

    def judge(test: Test) -> Truth:
        if test.per_segment:
            return certain(test in hazards)
        return request_truth(test, case.route_subject or case.subject, case.facts, thresholds)

    on_hazard = False
    for route in routes:
        on_hazard = on_hazard or not hazards.isdisjoint(route.hazards)
        truth = route.when.truth(judge) if route.when else TRUE
        if truth is not FALSE and not (truth is UNSURE and route.skip_unsure):
            return route.upstream, on_hazard
    return policy.default_upstream, False


def _verdict(
    policy: Policy, thresholds: Thresholds, case: Case, effects: Sequence[_Effect], upstream: str, on_hazard: bool
) -> Verdict:
    if not effects and not case.submission.unreadable:
        return Verdict("allow", (), upstream, on_hazard)
    strongest: dict[Rule, _Effect] = {}
    for effect in sorted(effects, key=lambda effect: (STRENGTH[effect.action], effect.hit.truth)):
        strongest[effect.hit.rule] = effect
    enforced = [effect for effect in effects if effect.hit.rule.config.mode == "enforce"]
    unreadable = list(_unreadable(policy, case.submission))
    actions: list[Action] = ["allow", *(each.action for each in enforced), *(each.action for each in unreadable)]
    action = max(actions, key=STRENGTH.__getitem__)
    responders = {effect.hit.rule for effect in enforced if effect.action == action == "respond"}
    responses = (
        response_from(rule.faq, case.subject, thresholds) if rule.faq else rule.config.response
        for rule in policy.rules
        if rule in responders
    )
    return Verdict(
        action,
        (*(_fired(policy, case, strongest[rule]) for rule in policy.rules if rule in strongest), *unreadable),
        upstream,
        on_hazard,
        tuple(_drops(case, enforced)),
        tuple(dict.fromkeys(each for effect in enforced for each in effect.findings)),
        next(responses, None),
    )


def _fired(policy: Policy, case: Case, effect: _Effect) -> Fired:
    rule, truth, spans = effect.hit
    shadow = "shadow" in (policy.mode, rule.config.mode)
    outcome: Outcome = "matched" if truth is TRUE else "abstained"
    if effect.part is None:
        return Fired(rule.name, effect.action, outcome, shadow)
    part = case.parts[effect.part]
    whole = (0, len(part.segment.text))
    stretch = part.original(*(spans[0] if spans else whole))[0] if spans or part.gap != (0, 0) else None
    return Fired(rule.name, effect.action, outcome, shadow, part.source, stretch, part.segment.place)


def _unreadable(policy: Policy, submission: Submission) -> Iterator[Fired]:
    if not submission.unreadable:
        return
    shadow = policy.mode == "shadow"
    # Token ids hide plain text. Embeddings are spared, since common clients send them there.
    if submission.kind == "completion" and any(item.endswith("token ids") for item in submission.unreadable):
        yield Fired(TOKEN_IDS, policy.config.on_token_ids, "matched", shadow)
    if policy.on_unreadable != "allow":
        yield Fired(UNREADABLE, policy.on_unreadable, "matched", shadow)


def _drops(case: Case, effects: Sequence[_Effect]) -> Iterator[Edit]:
    spans: dict[int, list[Span]] = {}
    for effect in effects:
        if effect.action == "drop" and effect.part is not None:
            segment = case.parts[effect.part].segment
            found = effect.hit.spans if segment.tool is None else ()
            spans.setdefault(effect.part, []).extend(to_drop(segment.text, found))
    for index, dropped in spans.items():
        part = case.parts[index]
        notice = NOTICE if part.segment.tool is None else "{}"
        for span in merged(dropped):
            yield from (Edit(part.source, start, end, notice, "drop") for start, end in part.original(*span))
