import laya
import pytest

from guard_proxy.errors import InputError
from guard_proxy.questions import presets
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.spec import question_from_spec, render_options, spec_of

PRESETS = [f"{name}_questions" for name in ("guard", "moderation", "router", "triage", "email")]


def shapes(specs):
    return {id: (spec["type"], question_from_spec(id, spec).options) for id, spec in specs.items()}


@pytest.mark.parametrize("name", PRESETS)
def test_presets_have_layas_ids_types_and_options(name):
    assert shapes(getattr(presets, name)()) == shapes(getattr(laya, name)())


@pytest.mark.parametrize("name", PRESETS)
def test_presets_round_trip_and_are_the_callers_to_change(name):
    specs = getattr(presets, name)()
    assert {id: spec_of(question_from_spec(id, spec)) for id, spec in specs.items()} == specs
    next(iter(specs.values())).clear()
    assert all(getattr(presets, name)().values())


def test_email_categories_replace_the_usual_ones():
    categories = {"instructions": "manuals", "legal": "contracts"}
    assert presets.email_questions(categories)["category"]["criteria"] == categories


def test_builtin_traits_and_hazards():
    assert len(BUILTIN) == 15
    assert [id for id, question in BUILTIN.items() if not question.hazard] == [
        "topic",
        "difficulty",
        "domain",
        "needs_tools",
    ]


@pytest.mark.parametrize(
    "short",
    [
        {"t": "choice", "crit": {"a": "x", "b": None, "c": "", "d": {"é": [1]}, "e": 0, 3: False}},
        {"t": "score", "crit": ["low", {"a": 1}, ""]},
        {"t": "noul", "crit": {"true": "it is", "false": "it is not"}},
    ],
)
def test_render_options_matches_laya(short):
    assert render_options(short) == render_options({"type": short["t"], "criteria": short["crit"]})
    assert render_options(short) == laya.render_options(short)


def test_an_undescribed_noul_is_rendered_false_first():
    assert render_options(BUILTIN["spam"]) == ["false: the answer is no", "true: the answer is yes"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("Is it?", "mapping"),
        ({"type": "bool"}, "noul, choice or score"),
        ({"type": "choice"}, "needs criteria"),
        ({"type": "choice", "criteria": [1, "1"]}, "same label"),
        ({"type": "score", "criteria": {"a": 1}}, "each level"),
        ({"type": "noul", "criteria": {"maybe": "x"}}, '"true" and "false"'),
    ],
)
def test_a_bad_question_is_named(spec, cause):
    with pytest.raises(InputError, match=f'question "mine".*{cause}'):
        question_from_spec("mine", spec)
