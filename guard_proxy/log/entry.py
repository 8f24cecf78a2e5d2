"""What the log holds of one decision. Details are stored as JSON arrays, in the order of these fields."""

from typing import Any, Literal, NamedTuple

import orjson

from guard_proxy.policy.schema import Action
from guard_proxy.text.segment import Role, Span, Stage

SECOND = 10**9


class Summary(NamedTuple):
    """A row of `guard_decisions`."""

    at: int
    id: str
    action: Action
    """The strongest, of the request and its reply."""
    shadow: int
    stage: Stage
    rules: str
    """Each name between commas: `,attacks,harm,`."""
    unsure: int
    """0; or 1 if an unsure rule acted; or 2 if those that were unsure let it pass."""
    has_text: int
    client_key: str | None
    upstream: str | None
    status: int | None
    tokens: int
    guard_ms: float
    upstream_ms: float | None
    setup: str

    @property
    def rule_names(self) -> list[str]:
        return self.rules.split(",")[1:-1]


class Shape(NamedTuple):
    """All that evaluation reads of a part, but its answers. Many parts have the same."""

    role: Role
    history: bool
    signed: bool
    tool: str | None
    unfamiliar: str
    """The ids of the questions that the model had no footing on, with commas between."""
    kinds: str | None
    """Those of its findings, with commas between; None if none were looked for."""
    checks: str
    """0, 1 or ? for each of the setup's checks."""
    language: str | None
    script: str | None


class Kept(NamedTuple):
    """Where a part's text lies in the decision's stored text."""

    start: int
    end: int
    cut_before: bool
    cut_after: bool
    masked: bool

    @property
    def whole(self) -> bool:
        return not (self.cut_before or self.cut_after)


class LoggedPart(NamedTuple):
    shape: Shape
    answers: int | None
    """Which of the decision's blocks of probabilities is its own."""
    place: str
    turn: int
    chars: int
    models: dict[str, str]
    """By question, where it is not the model that answered the rest."""
    kept: Kept | None = None


class LoggedRule(NamedTuple):
    name: str
    action: Action
    outcome: str
    shadow: bool
    reply: bool
    part: int | None
    stretch: Span | None
    """In the part's own text."""
    mark: Span | None = None
    """The same, in the stored text."""


class Detail(NamedTuple):
    action: Action
    """For the request alone."""
    route: str
    kind: Literal["chat", "completion", "embedding"]
    facts: dict[str, Any]
    subject: int | None
    route_subject: int | None
    parts: list[LoggedPart]
    rules: list[LoggedRule]
    unreadable: list[str]
    omitted: int
    """How many more parts there were."""
    unscreened: list[str]
    error: str | None
    model_ms: float
    usage: dict[str, int]

    def dump(self) -> bytes:
        return orjson.dumps(self, default=tuple, option=orjson.OPT_SERIALIZE_NUMPY)

    @classmethod
    def load(cls, stored: bytes) -> "Detail":
        bare: Any = cls._make(orjson.loads(stored))
        parts = [LoggedPart._make([Shape._make(p[0]), *p[1:-1], p[-1] and Kept._make(p[-1])]) for p in bare.parts]
        return cls._make(bare._replace(parts=parts, rules=[LoggedRule._make(rule) for rule in bare.rules]))
