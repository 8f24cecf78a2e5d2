"""The `entities:` section of a policy."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import re2
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationInfo

from guard_proxy.entities.finding import BUILTIN_KINDS, SECRETS
from guard_proxy.entities.marked import parse_marked
from guard_proxy.entities.prefixes import compile_quietly
from guard_proxy.errors import PolicyError


def _kind(name: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,39}", name):
        raise ValueError(f'"{name}" cannot name a kind: use up to 40 letters, digits and underscores')
    if name == "secret":
        raise ValueError(f'"secret" stands for several kinds: use one of {", ".join(sorted(SECRETS))}')
    return name


def _pattern(pattern: str) -> str:
    try:
        matches_nothing = compile_quietly(pattern).fullmatch("")
    except re2.error as error:
        reason = error.args[0].decode()
        raise ValueError(f"bad pattern: {reason} (patterns are RE2, with no look-around or back-references)") from None
    if matches_nothing:
        raise ValueError(f'the pattern "{pattern}" matches empty text')
    return pattern


def _example(marked: str) -> str:
    for mark in parse_marked(marked).marks:
        _kind(mark.kind)
    return marked


def _region(code: str) -> str:
    import phonenumbers

    if code.upper() not in phonenumbers.SUPPORTED_REGIONS:
        raise ValueError(f'"{code}" is not a two-letter country code, such as US or GB')
    return code.upper()


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _lines(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str):
        return value
    path = Path((info.context or {}).get("folder", ".")) / value
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(
            f"cannot read {path}: {error.strerror}. Give a list, or a file with one entry a line"
        ) from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if info.context is not None:
        info.context.setdefault("files", []).append(path)
    return [line.strip() for line in text.splitlines() if line.strip()]


Kind = Annotated[str, AfterValidator(_kind)]
Word = Annotated[str, Field(min_length=1, pattern=r"\S", coerce_numbers_to_str=True)]
Patterns = Annotated[
    tuple[Annotated[str, AfterValidator(_pattern)], ...],
    BeforeValidator(_listed, json_schema_input_type=str | list[str]),
]
Words = Annotated[tuple[Word, ...], BeforeValidator(_lines, json_schema_input_type=str | list[str])]
Examples = Annotated[
    tuple[Annotated[str, AfterValidator(_example)], ...],
    BeforeValidator(_lines, json_schema_input_type=str | list[str]),
]


class NerConfig(BaseModel):
    """Find names and places with a token classifier from the model hub. Needs the `torch` extra."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str = Field("dslim/bert-base-NER", description="A name on the hub, or a folder.")
    labels: dict[str, Kind] = Field(
        {"PER": "person", "LOC": "location"}, description="The model's labels to keep, each with its kind."
    )
    min_confidence: float = Field(0.6, ge=0, le=1, description="Less certain findings are left out.")


class EntitiesConfig(BaseModel):
    """What `has(...)` and `redact` find, beyond the built-in kinds."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    key: SecretStr | None = Field(
        None, min_length=16, description="The key of placeholders' hashes. Give every replica the same one."
    )
    private_ips: bool = Field(False, description="Also find the addresses of private networks, such as 10.0.0.7.")
    phone_regions: tuple[Annotated[str, AfterValidator(_region)], ...] = Field(
        (), description="Countries whose telephone numbers are found even as bare digits, with no word beside them."
    )
    ignore: Words = Field((), description='Values that are never findings. "@example.com" spares a whole domain.')
    patterns: dict[Kind, Patterns] = Field({}, description="By kind: RE2 patterns.")
    words: dict[Kind, Words] = Field({}, description="By kind: words and phrases, or a file with one a line.")
    examples: Examples = Field((), description="Sentences marked as in `ship [A-17](order)`, or a file of them.")
    synonyms: dict[Word, Words] = Field({}, description="By value: the other ways in which it is written.")
    min_confidence: float = Field(0.4, ge=0, le=1, description="Less certain entities, of those taught, are left out.")
    not_sensitive: tuple[Kind, ...] = Field(
        (), description="Kinds that count only where `has` names them: not for `has()` or `sensitive_data`."
    )
    ner: NerConfig | None = Field(None, description="A model for names and places.")

    def check(self) -> None:
        """For once Rasa's files have been added, since they too name kinds."""
        if unknown := set(self.not_sensitive) - self.kinds:
            raise PolicyError(f'entities.not_sensitive: no finder has the kind "{min(unknown)}"')

    @property
    def taught(self) -> frozenset[str]:
        """The kinds that are marked in examples."""
        return frozenset(mark.kind for example in self.examples for mark in parse_marked(example).marks)

    @property
    def kinds(self) -> frozenset[str]:
        """Every name that `has` accepts."""
        named = self.ner.labels.values() if self.ner else ()
        return BUILTIN_KINDS.union({"secret"}, self.patterns, self.words, self.taught, named)

    def expand(self, names: Iterable[str]) -> frozenset[str]:
        """The kinds of finding that make `has(*names)` true. With no names, also those that are sensitive data."""
        kinds = frozenset(names) or self.kinds.difference(self.not_sensitive)
        return (kinds | SECRETS if "secret" in kinds else kinds) - {"secret"}

    def extended(
        self,
        examples: Sequence[str] = (),
        synonyms: Mapping[str, Sequence[str]] | None = None,
        patterns: Mapping[str, Sequence[str]] | None = None,
        words: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """With the entity parts of Rasa's training data added. Raises pydantic's `ValidationError`."""
        more = type(self).model_validate(
            {"examples": examples, "synonyms": synonyms or {}, "patterns": patterns or {}, "words": words or {}}
        )
        merged: dict[str, Any] = {"examples": self.examples + more.examples}
        for field in ("synonyms", "patterns", "words"):
            ours, theirs = getattr(self, field), getattr(more, field)
            merged[field] = {name: ours.get(name, ()) + theirs.get(name, ()) for name in ours | theirs}
        return self.model_copy(update=merged)
