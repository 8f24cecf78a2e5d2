"""From a policy's sections to its rules and routes, checking every name that one section takes from another."""

from collections.abc import Collection, Iterator
from typing import get_args, get_type_hints

from guard_proxy.policy.expression import And, Expression, HasResponse
from guard_proxy.policy.mistakes import Mistake, Where, unknown
from guard_proxy.policy.own import OwnQuestions
from guard_proxy.policy.rules import ERROR, TOKEN_IDS, UNREADABLE, Route, Rule
from guard_proxy.policy.schema import PolicyConfig, RouteConfig, RuleConfig
from guard_proxy.policy.upstreams import ECHO
from guard_proxy.policy.when import Vocabulary, parse_when
from guard_proxy.questions.kinds import BUCKETS
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.text.language import LANGUAGES
from guard_proxy.text.script import SCRIPTS
from guard_proxy.text.segment import Submission

_OWN_RULES = (UNREADABLE, TOKEN_IDS, ERROR)


class Compiler:
    """Its rules and routes are good only if it has found no `mistakes`."""

    def __init__(self, config: PolicyConfig, own: OwnQuestions) -> None:
        self._config, self._own = config, own
        self._upstreams = list(config.upstreams) or [ECHO]
        self.known = {**BUILTIN, **own.questions}
        self.mistakes: list[Mistake] = []
        choices = {
            "language": sorted(LANGUAGES),
            "script": SCRIPTS,
            "endpoint": get_args(get_type_hints(Submission)["kind"]),
            **({"key": [*config.keys, "default"]} if config.keys else {}),
        }
        self._vocabulary = Vocabulary(self.known, sorted(own.entities.kinds), own.entities.expand, choices, own.folder)
        self.rules = tuple(self._rule(index, rule) for index, rule in enumerate(config.rules))
        self.routes = tuple(self._route(index, route) for index, route in enumerate(config.routes))
        for what, name, known, where in self._references():
            if name not in known:
                self.mistakes.append(Mistake(unknown(what, name, known), where, at_key=where[0] == "thresholds"))
        self._check_names()

    def _when(self, source: str, where: Where) -> Expression:
        try:
            return parse_when(source, self._vocabulary)
        except Mistake as mistake:
            self.mistakes.append(Mistake(str(mistake), (*where, "when"), mistake.offset))
            return And(())

    def _rule(self, index: int, config: RuleConfig) -> Rule:
        conditions = [] if config.when is None else [self._when(config.when, ("rules", index))]
        faq = self._own.faqs.get(config.faq or "")
        if faq:
            conditions.append(HasResponse(faq))
            if "on_abstain" not in config.model_fields_set:
                config = config.model_copy(update={"on_abstain": "allow"})
        return Rule(config, conditions[0] if len(conditions) == 1 else And(tuple(conditions)), faq)

    def _route(self, index: int, config: RouteConfig) -> Route:
        where, last = ("routes", index), index == len(self._config.routes) - 1
        if last and config.when is not None:
            message = 'the last route takes all the rest, so it has no `when`; add "- upstream: NAME" after it'
            self.mistakes.append(Mistake(message, (*where, "when"), at_key=True))
        if not last and config.when is None:
            self.mistakes.append(Mistake("a route with no `when` takes everything; move it to the end", where))
        when = None if config.when is None else self._when(config.when, where)
        return Route(config.upstream, when, config.on_abstain == "skip")

    def _references(self) -> Iterator[tuple[str, str, Collection[str], Where]]:
        config = self._config
        for name, upstream in config.upstreams.items():
            for index, fallback in enumerate(upstream.fallback):
                yield "upstream", fallback, config.upstreams, ("upstreams", name, "fallback", index)
        for index, route in enumerate(config.routes):
            yield "upstream", route.upstream, self._upstreams, ("routes", index, "upstream")
        for index, rule in enumerate(config.rules):
            if rule.faq is not None:
                yield "FAQ", rule.faq, self._own.faqs, ("rules", index, "faq")
        for id in config.thresholds.by_question:
            yield "question", id, [*self.known, "min_confidence"], ("thresholds", id)
        for key in config.thresholds.min_confidence:
            yield "bucket", key, ["default", *BUCKETS, *self.known], ("thresholds", "min_confidence", key)
        names = [*(rule.name for rule in config.rules), *_OWN_RULES]
        for index, case in enumerate(config.tests):
            if case.upstream is not None:
                yield "upstream", case.upstream, self._upstreams, ("tests", index, "upstream")
            for name in case.rules or ():
                yield "rule", name, names, ("tests", index, "rules")

    def _check_names(self) -> None:
        taken = set(_OWN_RULES)
        for index, rule in enumerate(self.rules):
            if rule.name in taken:
                self.mistakes.append(Mistake("this name is taken; give each rule its own", ("rules", index, "name")))
            taken.add(rule.name)
        for name in self._config.upstreams:
            if not (name and name.isascii() and name.isprintable() and name == name.strip()):
                self.mistakes.append(Mistake("its name goes into a header, so it must be ASCII", ("upstreams", name)))
