"""A policy's YAML as plain values, with the line and column of each, and `${VAR}` filled in."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from guard_proxy.errors import PolicyError
from guard_proxy.policy.mistakes import Where, closest

MAX_VALUES = 500_000
MAX_DEPTH = 40

_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{([A-Za-z_]\w*)(?::-([^{}]*))?\}")
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9_]{0,30})(?<!_)")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")
# YAML 1.2's words. In 1.1, which PyYAML follows, `no` is false and not Norwegian.
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_SYNTAX_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "escape": "within double quotes a backslash is an escape, so use single quotes or none",
    "mapping values are not allowed": 'check the indentation, and put a value that holds ": " in single quotes',
    "but got '{'": 'inside {...}, put "${VAR}" in quotes',
    "flow mapping": 'inside {...}, put a value that holds "," or "[" in single quotes',
}


class _Written:
    """A number that keeps its spelling for a key that takes text: `model: 4.10` is not 4.1."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Integer(_Written, int):
    pass


class _Decimal(_Written, float):
    pass


def _number(text: str, value: int | float) -> object:
    if str(value) == text:
        return value
    written = _Integer(value) if isinstance(value, int) else _Decimal(value)
    written.text = text
    return written


class _Loader(yaml.BaseLoader):
    _in_text = False

    def scan_tag(self) -> Any:
        """A tag would be passed over in silence, and `when: ! is_sensitive` would mean its opposite."""
        problem = 'a value cannot start with "!"; in a condition write "not", and put other text in quotes'
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())

    def scan_plain(self) -> Any:
        """Takes `[When are you open?]`, as YAML 1.2 does. PyYAML would end the text at the question mark."""
        self._in_text = True
        token = super().scan_plain()
        self._in_text = False
        return token

    def peek(self, index: int = 0) -> Any:
        char = super().peek(index)
        return "q" if char == "?" and self._in_text else char


class Document:
    def __init__(self, text: str | bytes, source: str, environ: Mapping[str, str]) -> None:
        self._source = source
        self._environ = environ
        self._nodes: dict[Where, tuple[yaml.Node, yaml.Node]] = {}
        root = self._compose(text)
        self.data: Any = None if root is None else self._plain((), root, root)

    def locate(self, where: Where, at_key: bool = False, offset: int | None = None) -> str:
        """`policy.yaml:14:9`, for the value at `where` or the nearest one around it."""
        found: Where = ()
        for step in where:
            # Pydantic's paths also hold the names of a union's members, which the file does not.
            if (*found, step) in self._nodes:
                found = (*found, step)
        if found not in self._nodes:
            return f"{self._source}:1:1"
        key, value = self._nodes[found]
        if at_key or not isinstance(value, yaml.ScalarNode):
            return self._at(key.start_mark)
        one_line = value.start_mark.line == value.end_mark.line
        return self._at(value.start_mark, offset + bool(value.style) if offset is not None and one_line else 0)

    def _at(self, mark: Any, shift: int = 0) -> str:
        return f"{self._source}:{mark.line + 1}:{mark.column + shift + 1}"

    def _compose(self, text: str | bytes) -> yaml.Node | None:
        try:
            root: yaml.Node | None = yaml.compose(text, _Loader)
        except yaml.MarkedYAMLError as error:
            problem = ", ".join(filter(None, (error.context, error.problem)))
            hint = next((f"; {hint}" for cue, hint in _SYNTAX_HINTS.items() if cue in problem), "")
            if error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
                hint += "; the file holds no-break spaces, as text copied from a web page does: retype them"
            raise PolicyError(f"{self._at(error.problem_mark)}: not valid YAML: {problem}{hint}") from None
        except yaml.reader.ReaderError as error:
            before = text[: error.position]
            line = 1 + (before.count(b"\n") if isinstance(before, bytes) else before.count("\n"))
            raise PolicyError(f"{self._source}:{line}: {error.reason}; save the file as UTF-8") from None
        except RecursionError:
            raise PolicyError(f"{self._source}: nested more than {MAX_DEPTH} deep") from None
        return root

    def _plain(self, where: Where, key: yaml.Node, node: yaml.Node) -> Any:
        self._nodes[where] = (key, node)
        if len(where) > MAX_DEPTH or len(self._nodes) > MAX_VALUES:
            raise PolicyError(f"{self._at(node.start_mark)}: more than {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if isinstance(node, yaml.MappingNode):
            return {name: self._plain((*where, name), *pair) for name, pair in self._pairs(node).items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._plain((*where, index), item, item) for index, item in enumerate(node.value)]
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node)

    def _pairs(self, node: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        pairs: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise PolicyError(f"{self._at(key.start_mark)}: a key must be a name; put the value in quotes")
            if key.value in pairs:
                first = pairs[key.value][0].start_mark.line + 1
                raise PolicyError(
                    f'{self._at(key.start_mark)}: duplicate key "{key.value}", first on line {first}; keep one of them'
                )
            pairs[key.value] = (key, value)
        if "<<" not in pairs:
            return pairs
        key, base = pairs.pop("<<")
        if not isinstance(base, yaml.MappingNode) or any(inner.value == "<<" for inner, _ in base.value):
            raise PolicyError(f'{self._at(key.start_mark)}: "<<" takes one mapping, which has no "<<" of its own')
        return self._pairs(base) | pairs

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        text = node.value
        if node.style is None:
            if text.lower() in _WORDS:
                return _WORDS[text.lower()]
            if _INTEGER.fullmatch(text):
                return _number(text, int(text.replace("_", "")))
            if _DECIMAL.fullmatch(text):
                return _number(text, float(text))
        return _VARIABLE.sub(lambda match: self._variable(match, node), text)

    def _variable(self, match: re.Match[str], node: yaml.Node) -> str:
        dollar, name, default = match.groups()
        if dollar:
            return "$"
        if value := self._environ.get(name):
            return value
        if default is not None:
            return default
        state = "empty" if name in self._environ else "not set"
        near = closest(name, self._environ.keys() - {name})
        hint = f'try "{near}", or ' if near else ""
        raise PolicyError(
            f'{self._at(node.start_mark)}: the environment variable "{name}" is {state}; '
            f"{hint}set it, or give a default: ${{{name}:-value}}"
        )
