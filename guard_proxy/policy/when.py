"""The parser of `when` expressions. Every name, option and pattern is checked here, once, at load."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import re2

from guard_proxy.entities.prefixes import compile_quietly
from guard_proxy.policy.expression import (
    COMPARISONS,
    And,
    Expression,
    Has,
    Is,
    Matches,
    Measured,
    Named,
    Not,
    Or,
    SimilarTo,
    starts_harmless,
)
from guard_proxy.policy.mistakes import Mistake, unknown
from guard_proxy.questions.types import Question

MAX_DEPTH = 50

NAMED_FACTS = ("language", "script", "model", "key", "tool", "endpoint")
MEASURED_FACTS = ("tokens", "conversation_risk")
_FUNCTIONS = ("matches", "has", "similar_to")
_KEYWORDS = ("and", "or", "not", "in")
RESERVED = frozenset((*NAMED_FACTS, *MEASURED_FACTS, *_FUNCTIONS, *_KEYWORDS, "true", "false"))

_TOKEN = re.compile(
    r"""(?P<number>-?(?:[0-9][0-9_]*(?:\.[0-9]+)?|\.[0-9]+)(?!\w))
      | (?P<name>\w[\w-]*)
      | (?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<symbol>[=!<>]=|[<>()\[\],])
      | (?P<stray>\S)""",
    re.VERBOSE | re.DOTALL,
)
_STRAY_HINTS = {
    "=": 'write "==" to compare',
    "&": 'write "and"',
    "|": 'write "or"',
    "!": 'write "not"',
    **dict.fromkeys("\"'", 'the string is never closed (if it holds " #", put the whole condition in quotes)'),
    **dict.fromkeys("“”„‘’", "use straight quotes"),
}


@dataclass(frozen=True)
class Vocabulary:
    """What the names in an expression may refer to."""

    questions: Mapping[str, Question]
    kinds: Collection[str] = ()
    """Every kind that `has` may name."""
    expand: Callable[[Sequence[str]], frozenset[str]] = frozenset
    """The kinds of finding that `has` means by these names, or by none."""
    choices: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The possible values of those named facts that have a closed set of them."""
    folder: Path = Path()


class _Token(NamedTuple):
    kind: str
    text: str
    offset: int

    def mistake(self, message: str) -> Mistake:
        return Mistake(message, offset=self.offset)

    def unexpected(self, wanted: str) -> Mistake:
        return self.mistake(f"expected {wanted}, found " + ("the end" if self.kind == "end" else f'"{self.text}"'))


def parse_when(source: str, vocabulary: Vocabulary) -> Expression:
    """Raises Mistake, with the offset of what is wrong."""
    return _Parser(source, vocabulary).whole()


def _tokens(source: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(source):
        token = _Token(str(match.lastgroup), match[0], match.start())
        if token.kind == "stray":
            hint = _STRAY_HINTS.get(token.text, "put text in quotes")
            raise token.mistake(f"unexpected {token.text!r}; {hint}")
        if token.kind == "string":
            token = token._replace(text=_unquoted(token.text))
        elif token.kind == "name" and token.text.lower() in _KEYWORDS:
            token = token._replace(kind="symbol", text=token.text.lower())
        yield token
    yield _Token("end", "", len(source.rstrip()))


def _unquoted(literal: str) -> str:
    # Other escapes are left for RE2, so a digit may be written \d, as in a pattern, or \\d, as in JSON.
    return re.sub(rf"\\([\\{literal[0]}])", r"\1", literal[1:-1])


class _Parser:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self._ahead = list(_tokens(source))[::-1]
        self._vocabulary = vocabulary

    def whole(self) -> Expression:
        expression = self._either(0)
        if self._ahead[-1].kind != "end":
            raise self._ahead[-1].unexpected('"and" or "or"')
        return expression

    def _accept(self, *symbols: str) -> _Token | None:
        token = self._ahead[-1]
        return self._ahead.pop() if token.kind == "symbol" and token.text in symbols else None

    def _expect(self, *symbols: str) -> _Token:
        if token := self._accept(*symbols):
            return token
        raise self._ahead[-1].unexpected(" or ".join(f'"{symbol}"' for symbol in symbols))

    def _take(self, wanted: str, *kinds: str) -> _Token:
        if self._ahead[-1].kind not in kinds:
            raise self._ahead[-1].unexpected(wanted)
        return self._ahead.pop()

    def _either(self, depth: int) -> Expression:
        return self._chain("or", Or, lambda: self._chain("and", And, lambda: self._operand(depth)))

    def _chain(self, word: str, join: type[And] | type[Or], operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while self._accept(word):
            operands.append(operand())
        return join(tuple(operands)) if len(operands) > 1 else operands[0]

    def _operand(self, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise self._ahead[-1].mistake(f"nested more than {MAX_DEPTH} deep")
        if self._accept("not"):
            return Not(self._operand(depth + 1))
        if self._accept("("):
            inner = self._either(depth + 1)
            self._expect(")")
            return inner
        name = self._take("a question, a fact or a function", "name")
        if self._accept("("):
            return self._call(name, self._values(")"))
        return self._comparison(name)

    def _value(self) -> _Token:
        return self._take("a value", "string", "number", "name")

    def _values(self, closer: str) -> list[_Token]:
        values = []
        while not self._accept(closer):
            values.append(self._value())
            if self._expect(",", closer).text == closer:
                break
        return values

    def _call(self, name: _Token, arguments: list[_Token]) -> Expression:
        if name.text not in _FUNCTIONS:
            raise name.mistake(unknown("function", name.text, _FUNCTIONS))
        if name.text == "has":
            kinds = [_one_of("kind", argument, self._vocabulary.kinds) for argument in arguments]
            return Has(self._vocabulary.expand(kinds))
        if [argument.kind for argument in arguments] != ["string"]:
            raise name.mistake(f'{name.text} takes one string in quotes: {name.text}("...")')
        return _matches(arguments[0]) if name.text == "matches" else _similar_to(arguments[0], self._vocabulary.folder)

    def _comparison(self, name: _Token) -> Expression:
        known = [*self._vocabulary.questions, *NAMED_FACTS, *MEASURED_FACTS, *self._vocabulary.kinds]
        if name.text in _FUNCTIONS:
            raise name.mistake(f'{name.text} is a function: write {name.text}("...")')
        if name.text not in known:
            raise name.mistake(unknown("question", name.text, known))
        sign = self._accept(*COMPARISONS, "!=", "in", "not")
        if sign is None:
            return self._bare(name)
        if sign.text == "not":
            self._expect("in")
        if sign.text in ("in", "not"):
            values = self._values("]" if self._expect("[", "(").text == "[" else ")")
            if not values:
                raise sign.mistake("the list is empty")
        else:
            values = [self._value()]
        test = self._test(name, sign.text if sign.text in COMPARISONS else "==", values)
        if sign.text not in ("!=", "not"):
            return test
        if isinstance(test, Named) and test.fact == "tool":
            # A list of the allowed tools speaks of calls, and must not fire on every piece of plain text.
            return Named(test.fact, test.names, excluded=True)
        return Not(test)

    def _bare(self, name: _Token) -> Expression:
        question = self._vocabulary.questions.get(name.text)
        if question and question.type == "noul":
            return Is(question, (1,))
        if question:
            example = ">= 2" if question.type == "score" else f'== "{question.options[-1]}"'
        elif name.text in self._vocabulary.kinds:
            raise name.mistake(f'"{name.text}" is a kind of entity; try has("{name.text}")')
        else:
            example = "> 1" if name.text in MEASURED_FACTS else '== "..."'
        raise name.mistake(f'"{name.text}" is not a yes-or-no question; compare it, as in {name.text} {example}')

    def _test(self, name: _Token, comparison: str, values: list[_Token]) -> Expression:
        question = self._vocabulary.questions.get(name.text)
        if name.text in MEASURED_FACTS:
            return Or(tuple(Measured(name.text, comparison, _number(value)) for value in values))
        if question and question.type == "score":
            return _is(question, _levels(question, comparison, values))
        if comparison != "==":
            hint = (
                "set its threshold under `thresholds`" if question and question.type == "noul" else 'use "==" or "in"'
            )
            raise name.mistake(f'"{name.text}" has no order, so "{comparison}" means nothing; {hint}')
        if question:
            options = {_one_of(f"{question.id} option", value, question.options) for value in values}
            return _is(question, {question.options.index(option) for option in options})
        if name.text not in NAMED_FACTS:
            return Has(self._vocabulary.expand([name.text]), frozenset(value.text.casefold() for value in values))
        choices = self._vocabulary.choices.get(name.text)
        names = (value.text if choices is None else _one_of(name.text, value, choices) for value in values)
        return Named(name.text, frozenset(names))


def _one_of(what: str, value: _Token, choices: Collection[str]) -> str:
    text = value.text.lower() if value.kind == "name" and value.text in ("True", "False") else value.text
    if text not in choices:
        raise value.mistake(unknown(what, text, choices))
    return text


def _number(value: _Token) -> float:
    if value.kind != "number":
        raise value.unexpected("a number")
    return float(value.text.replace("_", ""))


def _levels(question: Question, comparison: str, values: list[_Token]) -> set[int]:
    levels, holds = range(len(question.options)), COMPARISONS[comparison]
    for value in values:
        if not 0 <= _number(value) <= levels[-1]:
            raise value.mistake(f'"{question.id}" has the levels 0 to {levels[-1]}')
    return {level for level in levels if any(holds(level, _number(value)) for value in values)}


def _is(question: Question, indexes: set[int]) -> Expression:
    others = set(range(len(question.options))) - indexes
    # `harm_severity < 2` is read as `not harm_severity >= 2`. A route then needs it of every segment, and
    # never takes it on a guess; and an error budget's false alarms stay those of the hazard.
    if not others or (starts_harmless(question) and 0 in indexes):
        return Not(Is(question, tuple(sorted(others))))
    return Is(question, tuple(sorted(indexes)))


def _matches(pattern: _Token) -> Matches:
    if "\b" in pattern.text:
        raise pattern.mistake("YAML has read \\b as a backspace; put the condition in single quotes, or none")
    try:
        return Matches(pattern.text, compile_quietly(pattern.text, captures=False))
    except re2.error as error:
        raise pattern.mistake(
            f"bad pattern: {error.args[0].decode(errors='replace')}; "
            "patterns are RE2's, which has no look-around or back-references"
        ) from None


def _similar_to(file: _Token, folder: Path) -> SimilarTo:
    return SimilarTo(folder / file.text)
