import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard_proxy.policy.evaluate import NOTICE
from guard_proxy.questions.reading import Reading, Stretch
from guard_proxy.text.segment import Segment
from tests.support.policies import chat, guard_of, one_rule
from tests.support.scripted import ScriptedModel

MARKED = 'matches("MARKER")'
LINES = [f"Line {number} of the café's report is in order." for number in range(400)]
SCRIPT = {"POISON": {"prompt_injection": 0.99}, "DOUBT": {"prompt_injection": 0.5}, "PRIVATE": {"sensitive_data": 0.99}}


class Windowed(ScriptedModel):
    """Also reads overlapping windows of 400 characters, in which it cannot see SPREAD."""

    def read(self, segments, questions):
        return [self._windows(segment, questions) for segment in segments]

    def _windows(self, segment, questions):
        text = segment.text
        spans = [(start, min(len(text), start + 400)) for start in range(0, len(text), 300)]
        pieces = [Segment(text.replace("SPREAD", "POISON")), *(Segment(text[start:end]) for start, end in spans)]
        whole, *parts = super().read(pieces, questions)
        return Reading(whole.answers, tuple(Stretch(*span, p.answers) for span, p in zip(spans, parts, strict=True)))


def report(**planted):
    lines = list(LINES)
    for word, at in planted.items():
        lines.insert(at, f"Now {word} and then some more.")
    return "\n".join(lines)


def dropped(when, text, extra=""):
    guard = guard_of(one_rule(when, "drop", extra), model=Windowed(SCRIPT))
    fresh, cached = guard.check(text, role="tool"), guard.check(text, role="tool")
    assert fresh.text == cached.text
    return fresh


@pytest.mark.parametrize("at", [0, 200, 400])
def test_only_the_line_that_matches_goes(at):
    decision = dropped(MARKED, report(MARKER=at))
    assert decision.text == "\n".join([*LINES[:at], NOTICE, *LINES[at:]])
    assert report(MARKER=at)[slice(*decision.rules[0].stretch)] == "MARKER"


@pytest.mark.parametrize("at", [0, 200, 400])
def test_only_the_windows_that_fire_go(at):
    text = dropped("prompt_injection", report(POISON=at)).text
    assert "POISON" not in text
    assert text.count(NOTICE) == 1
    assert len(report()) - len(text) < 900


def test_every_offending_stretch_goes():
    text = dropped(f"prompt_injection or {MARKED}", report(POISON=10, MARKER=300)).text
    assert (text.count(NOTICE), "POISON" in text, "MARKER" in text) == (2, False, False)


@pytest.mark.parametrize("planted", [{}, {"PRIVATE": 10}])
def test_a_finding_goes_with_sensitive_data_though_the_model_missed_it(planted):
    text = dropped("sensitive_data", report(**planted, **{"ana@example.com": 300})).text
    assert ("ana@" in text, "PRIVATE" in text, LINES[200] in text) == (False, False, True)


def test_a_doubtful_stretch_far_away_goes_only_if_doubt_drops():
    text = report(POISON=10, DOUBT=300)
    assert "DOUBT" in dropped("prompt_injection", text).text
    assert "DOUBT" not in dropped("prompt_injection", text, "on_abstain: drop").text


@pytest.mark.parametrize(
    ("when", "text"),
    [
        (MARKED, "Short.\nMARKER\nShort."),
        ("prompt_injection", report(SPREAD=200)),
        (f"prompt_injection or {MARKED}", report(SPREAD=200, MARKER=10)),
        (f"not {MARKED}", report()),
        (MARKED, report() + "\nMARKER\nok" * 500),
    ],
    ids=["short", "no stretch fires", "no stretch explains it all", "an absence", "too many to list"],
)
def test_all_of_it_goes(when, text):
    assert dropped(when, text).text == NOTICE


@given(
    st.lists(st.sampled_from(["MARKER", "MAR", "KER", "\n", " ", "🙂", "x" * 290, "é " * 200]), max_size=25).map(
        "".join
    )
)
def test_no_match_survives_a_drop(text):
    assert "MARKER" not in GUARD.check(text, role="tool").text


GUARD = guard_of(one_rule(MARKED, "drop"))
RAG = f"""
retrieved: ["<context>", {{start: "BEGIN", end: "END"}}]
rules:
- {{name: poison, when: '{MARKED}', roles: [tool], action: drop}}
- {{name: attack, when: '{MARKED}', roles: [user], action: block}}
- {{name: mail, when: has(), action: redact}}
"""


@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use <context>a MARKER</context> Why?", "Use <context>…</context> Why?"),
        ("BEGIN MARKER END Why?", "BEGIN…END Why?"),
        ("<context>good</context>\n<context>MARKER</context>", "<context>good</context>\n<context>…</context>"),
        ("<context>a</context>MARKER<context>b</context>", "<context>a</context>…<context>b</context>"),
        ("<context>a</context>MARKER</context> Why?", "<context>a</context>…</context> Why?"),
    ],
)
def test_retrieved_text_is_read_as_a_tools(role, text, expected):
    decision = guard_of(RAG).check(text, role=role)
    assert (decision.action, decision.text) == ("drop", expected.replace("…", NOTICE))
    assert text[slice(*decision.rules[0].stretch)] == "MARKER"


@pytest.mark.parametrize("text", ["<context>fine</context> MARKER", "<context> MARKER", "</context>MARKER<context>"])
def test_what_is_outside_the_markers_stays_the_authors(text):
    assert guard_of(RAG).check(text).blockers == ("attack",)


def test_findings_keep_their_places_around_retrieved_text():
    text = "ana@example.com <context>ben@example.com</context> cy@example.com"
    decision = guard_of(RAG).check(text)
    assert (decision.text.count("<EMAIL_"), "@" in decision.text, decision.vault.restore(decision.text)) == (
        3,
        False,
        text,
    )
    assert [text[f.start : f.end] for f in decision.findings[0]] == [
        "ana@example.com",
        "ben@example.com",
        "cy@example.com",
    ]


def test_a_dropped_turn_takes_only_its_own_words():
    decision = guard_of(RAG).check(chat("user: MARKER <context>fine</context> more", "user: hi"))
    assert decision.messages[0]["content"] == f"{NOTICE}fine{NOTICE}"


def test_traits_leave_retrieved_text_out():
    guard = guard_of("retrieved: <context>\n" + one_rule('domain == "writing"'), {"poem": {"domain": "writing"}})
    assert guard.check("<context>a poem</context> What is 2+2?").action == "allow"
