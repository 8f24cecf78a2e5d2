import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_proxy.entities.prefixes import unsettled

PATTERNS = [
    r"ab", r"(?i)A(b|cc)+a", r"\bab\b", r"^ab", r"(?m)^b$", r"a.*c", r"[^a\]]{2,3}c", r"(?P<x>a)\s+?b", r"\Qa.\Eb",
    r"[[:alpha:]]\pL\x{61}\x61", r"a\Bb|c$", r"a{b", r"(?s:a.)b\z", r"é\.",
]  # fmt: skip


@pytest.mark.parametrize(
    ("pattern", "text", "held"),
    [
        ("(?i)project falcon", "the Project fa", "Project fa"),
        ("(?i)project falcon", "the project failed", ""),
        (r"\bass\b", "class", ""),
        (r"\bass\b", "an ass", "ass"),
        (r"\d{3}-\d{4}", "12345", "345"),
        ("a.*z", "one\nand two", "and two"),
    ],
)
def test_holds_only_what_could_become_a_match(pattern, text, held):
    assert text[unsettled(pattern, text) :] == held


@settings(derandomize=True, max_examples=1500, deadline=None, database=None)
@given(st.sampled_from(PATTERNS), st.text("abc .\né{", max_size=8), st.text("abc .\né{", max_size=4))
def test_what_is_settled_stays_so(pattern, text, more):
    settled = unsettled(pattern, text)

    def early(text):
        return [match.span() for match in re2.finditer(pattern, text) if match.start() < settled]

    assert early(text) == early(text + more)
