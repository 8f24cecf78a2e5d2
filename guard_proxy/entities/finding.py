"""What a finder reports, and the kinds that need no configuration."""

from dataclasses import dataclass, field

SECRETS = frozenset({"api_key", "private_key", "jwt", "password"})
"""The kinds that `has("secret")` stands for, and that are restored only in their own setting."""
BUILTIN_KINDS = SECRETS | {"email", "phone", "card", "iban", "ip", "national_id"}


@dataclass(frozen=True, slots=True)
class Finding:
    """`text[start:end]` is an entity of this kind."""

    kind: str
    start: int
    end: int
    value: str = field(repr=False)
    """The text itself, or the value that it is a synonym of. Never to be logged."""
    confidence: float
    finder: str
    """What recognised it: `luhn`, `pl.pesel`, `github`, `pattern`, `crf`."""
