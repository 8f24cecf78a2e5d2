"""The sections of a policy that define its own questions, and who answers them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, model_validator

from guard_proxy.policy.section import Section, one_or_many
from guard_proxy.questions.types import QuestionType


def _by_option(given: object) -> object:
    """A bare list tells of a noul's `true`."""
    return given if isinstance(given, dict) else {"true": given}


def _option(given: object) -> object:
    return str(given).lower() if isinstance(given, bool) else given


Text = Annotated[str, Field(pattern=r"\S")]
Texts = Annotated[tuple[Text, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])]
TextsByOption = Annotated[
    dict[str, Texts], BeforeValidator(_by_option, json_schema_input_type=str | list[str] | dict[str, str | list[str]])
]


class QuestionConfig(Section):
    """A question in Laya's shape, and what teaches or answers it."""

    preset: Literal["triage", "email"] | None = Field(
        default=None, description="Start from this preset's question of this id."
    )
    type: QuestionType | None = Field(default=None, description="`noul` (yes or no), `choice` or `score`.")
    instructions: str | None = Field(default=None, description="The question, in words.")
    criteria: dict[str, str | None] | list[str] | None = Field(
        default=None, description="A choice's options or a score's levels, described. By default, the examples' labels."
    )
    hazard: bool = Field(default=False, description="Ask it of every segment, not only of the latest message.")
    examples: dict[str, Texts] = Field(default={}, description="By option: texts that have that answer.")
    files: Texts = Field(
        default=(), description="JSON Lines or CSV files of labelled rows. `examples: FILE` says the same."
    )
    keywords: TextsByOption = Field(default={}, description="By option: words and phrases that point to it.")
    patterns: TextsByOption = Field(default={}, description="By option: RE2 patterns that point to it.")
    otherwise: Annotated[str | None, BeforeValidator(_option, json_schema_input_type=str | bool | int | None)] = Field(
        default=None, description="The answer for text that is unlike every example, in place of abstaining."
    )
    likeness: float | None = Field(
        default=None,
        ge=-1,
        le=1,
        description="The cosine with the nearest example under which a text is unlike them all.",
    )
    clean: Literal["email"] | None = Field(
        default=None, description="Leave out quoted history, signatures and disclaimers."
    )
    backend: str | None = Field(
        default=None, description="The back end that answers it from its words, with no examples."
    )
    escalate: str | None = Field(
        default=None, description="The back end that is asked when the first answer is unsure."
    )

    @model_validator(mode="before")
    @classmethod
    def _examples_in_a_file(cls, given: object) -> object:
        if isinstance(given, dict) and isinstance(given.get("examples"), str) and "files" not in given:
            return {**given, "examples": {}, "files": given["examples"]}
        if isinstance(given, dict) and isinstance(given.get("examples"), list):
            raise ValueError("list `examples` under their answers, as in {true: [...], false: [...]}, or name a file")
        return given

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        described = handler.resolve_ref_schema(handler(schema))
        examples = described["properties"]["examples"]
        examples["type"] = ["object", "string"]
        return described

    @property
    def taught(self) -> bool:
        return bool(self.examples or self.files or self.keywords or self.patterns)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.backend and (self.taught or self.otherwise):
            raise ValueError("a `backend` answers from words alone; to use it beside examples, name it in `escalate`")
        if self.hazard and self.clean:
            raise ValueError("a hazard reads the whole text, so it cannot have `clean`")
        return self


class BackendConfig(Section):
    """A model that needs no examples. Give one of `laya`, `nli`, `upstream` and `classifier`."""

    laya: str | None = Field(default=None, description="A Laya checkpoint (hub name or folder), or its server's URL.")
    nli: str | None = Field(default=None, description="An entailment model: a hub name or a folder.")
    upstream: str | None = Field(default=None, description="One of the policy's upstreams, as judge.")
    classifier: str | None = Field(default=None, description="A text classifier, for nouls: a hub name or a folder.")
    labels: Texts = Field(default=(), description="The classifier's labels that mean yes. One of two needs no naming.")
    model: str | None = Field(default=None, description="The model to ask a judge or a Laya server for.")
    api_key: SecretStr | None = Field(default=None, description="A Laya server's key, usually ${A_VARIABLE}.")
    logprobs: bool = Field(
        default=True, description="Ask a judge for token probabilities. Turn off where it refuses them."
    )
    languages: Texts | None = Field(
        default=None,
        description="ISO 639-1 codes that it reads, or `any`. By default `en`, but `any` for a judge or a server.",
    )
    shortlist: int = Field(
        default=20, ge=2, le=26, description="A larger choice is first cut to this many nearest options."
    )
    max_pieces: int = Field(
        default=64, gt=0, description="The most pieces that one text is read in. Longer text is refused."
    )
    timeout: float = Field(default=30, gt=0, description="Seconds to wait for each reply of a judge or a server.")

    @property
    def is_server(self) -> bool:
        return (self.laya or "").startswith(("http://", "https://"))

    @property
    def remote(self) -> bool:
        return self.is_server or self.upstream is not None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(kind is not None for kind in (self.laya, self.nli, self.upstream, self.classifier)) != 1:
            raise ValueError("a back end needs exactly one of `laya`, `nli`, `upstream` and `classifier`")
        fitting = {
            "labels": self.classifier,
            "api_key": self.is_server,
            "logprobs": self.upstream,
            "model": self.remote,
            "timeout": self.remote,
        }
        if stray := [key for key, fits in fitting.items() if key in self.model_fields_set and not fits]:
            raise ValueError(f"`{stray[0]}` means nothing to this kind of back end")
        return self


class FaqEntry(Section):
    ask: Texts = Field(min_length=1, description="Ways in which people ask. Three or more work best.")
    answer: Text | None = Field(description="What `respond` says. With null, such questions go upstream.")


class QuestionSections(Section):
    """The keys that these sections have at the top of a policy."""

    questions: dict[str, QuestionConfig] = Field(default={}, description="Your own questions.")
    backends: dict[str, BackendConfig] = Field(default={}, description="Models that answer questions from their words.")
    escalate: str | dict[str, str] = Field(
        default={}, description="The back end that is asked when an answer is unsure: one for all, or one by question."
    )
    faqs: dict[str, Annotated[tuple[FaqEntry, ...], Field(min_length=1)]] = Field(
        default={}, description="Lists of answers, for a rule's `faq`."
    )
    nlu: Texts = Field(default=(), description="Rasa's training data and responses: YAML files, or folders of them.")
    trained: str | None = Field(
        default=None, description="A file that `guard-proxy train` writes, so that loading fits nothing."
    )
