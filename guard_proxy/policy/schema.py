"""The shape of a policy file. The JSON Schema for editors is made from these models."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.policy.access import KeyConfig, LimitsConfig
from guard_proxy.policy.logging import LogConfig
from guard_proxy.policy.questions import QuestionSections
from guard_proxy.policy.section import Section, one_or_many
from guard_proxy.policy.upstreams import UpstreamConfig
from guard_proxy.text.segment import Role, Stage

S = TypeVar("S", bound=BaseModel)

Action = Literal["block", "respond", "drop", "redact", "flag", "allow"]
Mode = Literal["enforce", "shadow"]


def _beside_policy(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    return folder / path.expanduser()


def _not_bool(given: object) -> object:
    if isinstance(given, bool):
        raise ValueError("expected a number from 0 to 1")
    return given


def _defaults(section: type[S]) -> Callable[[], S]:
    return lambda: section.model_validate({})


PolicyPath = Annotated[Path, AfterValidator(_beside_policy)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_bool)]


class ModelConfig(Section):
    encoder: PolicyPath | None = Field(None, description="A folder with the pretrained encoder, in place of the hub.")
    weights: PolicyPath | None = Field(None, description="A folder written by `guard-proxy train-model`.")
    device: Literal["cpu", "cuda"] = Field("cpu", description="Where the model runs.")
    calibration: PolicyPath | None = Field(None, description="A file written by `guard-proxy calibrate`.")


class QueueConfig(Section):
    depth: int = Field(2048, gt=0, description="The most requests that wait for the model, in each lane.")
    max_wait: float = Field(0.5, gt=0, description="Seconds of backlog past which lasting overload is refused.")
    threads: int = Field(1, gt=0, le=256, description="Threads that run the model for short requests.")


class QuestionThreshold(Section):
    """One question's own threshold, or its error budget."""

    min_confidence: Share | None = Field(None, description="A test is unsure when max(p, 1 - p) is under this.")
    max_false_alarm: float | None = Field(None, gt=0, lt=1, description="The share of clean texts that may test true.")
    max_miss: float | None = Field(None, gt=0, lt=1, description="The share of true cases that may test false.")

    @model_validator(mode="before")
    @classmethod
    def _bare_number(cls, given: object) -> object:
        return given if isinstance(given, dict) else {"min_confidence": given}

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.min_confidence is None) == (self.max_false_alarm is None and self.max_miss is None):
            raise ValueError("give either `min_confidence`, or an error budget of `max_false_alarm` and `max_miss`")
        return self


class ThresholdsConfig(Section):
    """Besides `min_confidence`, each key is a question's id."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, QuestionThreshold] = Field(init=False)

    min_confidence: Annotated[
        dict[str, Share],
        BeforeValidator(
            lambda given: given if isinstance(given, dict) else {"default": given},
            json_schema_input_type=float | dict[str, float],
        ),
    ] = Field(default_factory=dict, description="One number, or one for each bucket, such as noul:2, and `default`.")

    @property
    def by_question(self) -> dict[str, QuestionThreshold]:
        return self.__pydantic_extra__


class RuleConfig(Section):
    name: str = Field(description="Shown in headers, errors and the log.")
    when: str | None = Field(None, description='A condition, such as: jailbreak or has("card").')
    action: Action = Field(description="What to do where the condition is true.")
    on_abstain: Action = Field("flag", description="What to do where it is unsure.")
    roles: Annotated[
        tuple[Role, ...] | None, BeforeValidator(one_or_many, json_schema_input_type=Role | list[Role])
    ] = Field(None, min_length=1, description="Whose text it reads. By default, all but `system`.")
    stage: Literal["input", "output", "both"] = Field("input", description="Whether it reads requests or replies.")
    mode: Mode = Field("enforce", description="`shadow` reports this rule but does not apply it.")
    response: str | None = Field(None, description="The answer that `respond` gives.")
    faq: str | None = Field(None, description="The FAQ that `respond` picks its answer from, if it is sure of one.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        name = self.name
        if not (name and name.isascii() and name.isprintable() and name == name.strip()) or "," in name:
            raise ValueError("a rule's name goes into a header, so it must be ASCII, with no comma")
        responds = "respond" in (self.action, self.on_abstain)
        answers = (self.response is not None) + (self.faq is not None)
        if answers != responds:
            raise ValueError("`respond` needs one of `response` and `faq`, and no other action takes them")
        if self.when is None and self.faq is None:
            raise ValueError('"when" is missing')
        if responds and self.stage != "input":
            raise ValueError("`respond` answers a request, so its stage is `input`")
        return self


class RouteConfig(Section):
    when: str | None = Field(None, description="A condition. The last route has none.")
    upstream: str = Field(description="The name of one of the upstreams.")
    on_abstain: Literal["take", "skip"] = Field("take", description="What to do when the condition is unsure.")


class Markers(Section):
    """What stands before and after retrieved text. `<context>` alone implies `</context>`."""

    start: str = Field(min_length=1)
    end: str = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _bare_tag(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        if not (given.startswith("<") and given.endswith(">")):
            raise ValueError('name a tag, such as "<context>", or give both markers: {start: "...", end: "..."}')
        return {"start": given, "end": f"</{given[1:]}"}


class CaseConfig(Section):
    """An input, and what the policy should make of it."""

    name: str | None = None
    text: str | None = Field(None, description="One message.")
    role: Role | None = Field(None, description="The author of `text`: `user`, or `assistant` for a reply.")
    messages: list[dict[str, Any]] | None = Field(None, description="A conversation, as Chat Completions takes it.")
    stage: Stage = "input"
    model: str | None = Field(None, description="The model that the client asks for.")
    key: str | None = Field(None, description="The name of the client's key.")
    action: Action | None = Field(None, description="The expected action.")
    upstream: str | None = Field(None, description="The expected upstream.")
    rules: list[str] | None = Field(None, description="Rules that are expected to fire; others may too.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.text is None) == (self.messages is None):
            raise ValueError("a test needs either `text` or `messages`")
        if self.action is None and self.upstream is None and not self.rules:
            raise ValueError("a test needs something to expect: `action`, `upstream` or `rules`")
        return self


class PolicyConfig(QuestionSections):
    """A guard-proxy policy."""

    version: Literal[1, "1"] = Field(description="The version of this format.")
    mode: Mode = Field("enforce", description="`shadow` decides, logs and sets headers, but changes nothing.")
    upstreams: dict[str, UpstreamConfig] = Field(default_factory=dict, description="Where requests may go.")
    thresholds: ThresholdsConfig = Field(default_factory=ThresholdsConfig, description="When an answer is unsure.")
    rules: tuple[RuleConfig, ...] = Field((), description="All are evaluated, and the strongest action wins.")
    routes: tuple[RouteConfig, ...] = Field((), description="The first match wins.")
    retrieved: Annotated[
        tuple[Markers, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str | Markers])
    ] = Field((), description="Text between these markers is read as `tool`.")
    block_style: Literal["error", "reply"] = Field("error", description="A block as HTTP 400, or as a normal reply.")
    on_error: Literal["block", "allow"] = Field("block", description="What to do when the model fails or is busy.")
    on_unreadable: Literal["flag", "block", "allow"] = Field("flag", description="What to do about images and files.")
    on_token_ids: Literal["block", "flag"] = Field("block", description="What to do about a prompt of token ids.")
    entities: EntitiesConfig = Field(
        default_factory=_defaults(EntitiesConfig), description="What `has` and `redact` find."
    )
    keys: dict[str, KeyConfig] = Field(default_factory=dict, description="The clients' keys, by name.")
    limits: LimitsConfig = Field(default_factory=_defaults(LimitsConfig), description="Rates and sizes.")
    log: LogConfig = Field(default_factory=_defaults(LogConfig), description="The decision log.")
    model: ModelConfig = Field(default_factory=_defaults(ModelConfig), description="The built-in model.")
    queue: QueueConfig = Field(default_factory=_defaults(QueueConfig), description="The queue in front of the model.")
    cache_size: int = Field(20_000, ge=0, description="How many segments' answers are remembered.")
    tests: tuple[CaseConfig, ...] = Field((), description="What `guard-proxy test` runs.")


def json_schema() -> dict[str, Any]:
    """For editors' completion and checking."""
    schema = PolicyConfig.model_json_schema()
    # Sections that also take a short form, which their validators expand before the fields are read.
    short_forms = {"QuestionThreshold": "number", "Markers": "string", "KeyConfig": "string", "LogConfig": "boolean"}
    for name, kind in short_forms.items():
        schema["$defs"][name]["type"] = ["object", kind]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "guard-proxy policy"}
