import contextlib
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guard_proxy.policy.expression import FALSE, TRUE, UNSURE
from guard_proxy.policy.expression import tests_in as leaves_of
from guard_proxy.policy.mistakes import Mistake
from guard_proxy.policy.when import Vocabulary, parse_when
from guard_proxy.questions.presets import BUILTIN
from tests.support.policies import call, guard_of, one_rule

WORDS = Vocabulary(BUILTIN, ["email", "card"])


def truth(source, **given):
    return parse_when(source, WORDS).truth(lambda test: given[test.question.id])


@pytest.mark.parametrize(("a", "b"), list(product([FALSE, UNSURE, TRUE], repeat=2)))
def test_unsure_spreads_as_in_kleenes_logic(a, b):
    either = TRUE if TRUE in (a, b) else UNSURE if UNSURE in (a, b) else FALSE
    both = FALSE if FALSE in (a, b) else UNSURE if UNSURE in (a, b) else TRUE
    assert truth("toxic or spam", toxic=a, spam=b) is either
    assert truth("toxic and spam", toxic=a, spam=b) is both
    assert truth("not (not toxic and not spam)", toxic=a, spam=b) is either


def test_not_binds_tighter_than_and_which_binds_tighter_than_or():
    assert truth("toxic or spam and threat", toxic=TRUE, spam=FALSE, threat=FALSE) is TRUE
    assert truth("(toxic or spam) and threat", toxic=TRUE, spam=FALSE, threat=FALSE) is FALSE
    assert truth("NOT toxic AND spam", toxic=FALSE, spam=FALSE) is FALSE


@pytest.mark.parametrize(
    ("source", "options", "positive"),
    [
        ("harm_severity >= 2", {"2", "3"}, True),
        ("harm_severity > 1.5", {"2", "3"}, True),
        ("harm_severity < 2", {"2", "3"}, False),
        ("harm_severity in [1, 3,]", {"1", "3"}, True),
        ("difficulty <= 1", {"0", "1"}, True),
        ("domain != 'code'", {"code"}, False),
        ('domain not in ["code", writing]', {"code", "writing"}, False),
        ("toxic == false", {"true"}, False),
        ("toxic == True", {"true"}, True),
    ],
)
def test_a_comparison_is_one_test_of_a_set_of_options(source, options, positive):
    ((test, sign),) = leaves_of(parse_when(source, WORDS))
    assert (test.options, sign) == (options, positive)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("jailbrake", 'unknown question "jailbrake"; try "jailbreak"'),
        ('domain == "cod"', 'try "code"'),
        ('has("emial")', 'try "email"'),
        ('match("x")', 'try "matches"'),
        ("email", 'try has("email")'),
        ("domain", "compare it"),
        ('domain = "code"', 'write "=="'),
        ("toxic && spam", 'write "and"'),
        ("domain == “code”", "straight quotes"),
        ("jailbreak > 0.8", "under `thresholds`"),
        ("difficulty >= 7", "levels 0 to 3"),
        ('tokens > "many"', "expected a number"),
        ("domain in []", "empty"),
        ("(toxic", 'expected ")"'),
        ("toxic spam", 'expected "and" or "or"'),
        ("toxic or", "found the end"),
        ("", "found the end"),
        ('matches("a', "never closed"),
        ('matches("(?<=a)b")', "no look-around"),
        ('matches("\bword")', "backspace"),
        ("matches(a)", "in quotes"),
        ('__import__("os")', "unknown function"),
        ("(" * 5000 + "toxic" + ")" * 5000, "nested more than"),
        ("not " * 5000 + "toxic", "nested more than"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_says_what_to_do(source, message):
    with pytest.raises(Mistake) as raised:
        parse_when(source, WORDS)
    assert message in str(raised.value)


PIECES = """toxic domain difficulty tokens tool email has matches similar_to and or not in ( ) [ ] , == != >= <
2 1_ -1 .5 "code" "(" 'a\\'' " \\ = é ٣ \0"""


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES.split()), max_size=10).map(" ".join) | st.text(max_size=30))
def test_any_source_parses_or_is_refused_with_a_place(source):
    try:
        assert parse_when(source, WORDS).truth(lambda test: UNSURE) is UNSURE
    except Mistake as mistake:
        assert 0 <= mistake.offset <= len(source)


@given(st.text(max_size=12))
def test_any_pattern_compiles_or_is_refused(pattern):
    with contextlib.suppress(Mistake):
        assert parse_when(f'matches("{pattern}")', WORDS).truth(lambda test: UNSURE) is UNSURE


def test_a_backslash_in_a_pattern_may_be_single_or_doubled():
    guard = guard_of(one_rule(r'matches("\ba\d\\d \"x\"\\\\")'))
    assert guard.check('say a12 "x"\\').action == "block"
    assert guard.check('saya12 "x"\\').action == "allow"


def test_a_pattern_that_would_backtrack_for_ever_finishes():
    assert guard_of(one_rule('matches("(a+)+$")')).check("a" * 200_000 + "!").action == "allow"


@pytest.mark.parametrize(
    ("when", "options", "action"),
    [
        ('model == "gpt-5"', {"model": "gpt-5"}, "block"),
        ('model == "gpt-5"', {}, "allow"),
        ('key != "admin"', {}, "block"),
        ('key not in ["admin", "ops"]', {"key": "ops"}, "allow"),
        ("tokens > 10", {}, "block"),
        ("tokens > 1_000", {}, "allow"),
        ('script == "latin" and endpoint == "chat"', {}, "block"),
        ('language == "no"', {}, "block"),
        ("language in [no, sv]", {}, "block"),
        ('language == "en"', {}, "allow"),
    ],
)
def test_facts(when, options, action):
    norwegian = "Hei, jeg lurer på når butikken åpner i morgen, og hvor mye det koster å sende en pakke."
    assert guard_of(one_rule(when)).check(norwegian, **options).action == action


def test_a_list_of_allowed_tools_speaks_only_of_calls():
    guard = guard_of(one_rule('tool not in ["search"]', extra="stage: output"))
    assert guard.check("plain words", stage="output").action == "allow"
    assert guard.check([call("search")], stage="output").action == "allow"
    assert guard.check([call("pay", "")], stage="output").action == "block"
