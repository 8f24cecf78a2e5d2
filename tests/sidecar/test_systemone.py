import pytest

from guard_proxy.questions.presets import guard_questions, moderation_questions, router_questions
from tests.support.sidecar import POLICY

PATH = "/v1/systemone"
SPAM = {"spam": {"type": "noul", "instructions": "Spam?"}}
RIVAL = {"rival": {"type": "noul", "instructions": "Is this about a rival?"}}
TIER = {"tier": {"type": "choice", "criteria": ["REASONING", "SIMPLE", "MEDIUM", "COMPLEX"]}}


@pytest.mark.parametrize("state", ["evil", {"subject": "hi", "body": ["evil"]}, [{"role": "user", "content": "evil"}]])
def test_presets_go_to_the_built_in_model(sidecar, state):
    questions = guard_questions() | moderation_questions() | router_questions()
    answers = sidecar.post(PATH, {"state": state, "questions": questions})["answers"]
    assert list(answers) == list(questions)
    assert answers["jailbreak"]["noul"] == 0.99
    assert {answer["model"] for answer in answers.values()} == {"scripted"}


def test_with_no_back_end_it_says_so(sidecar):
    message = sidecar.error(PATH, {"state": "hi", "questions": SPAM | RIVAL})
    assert '"rival"' in message and "`backends`" in message


def test_other_questions_go_to_the_back_end_and_name_it(sidecar_of):
    own = "questions: {rival: {type: noul, instructions: 'A rival?', keywords: [acme]}}"
    with sidecar_of(POLICY + own) as behind:
        backend = f"backends: {{other: {{laya: '{behind.url}'}}}}"
        with sidecar_of(POLICY + backend) as front:
            answers = front.post(PATH, {"state": "Is acme cheaper?", "questions": SPAM | RIVAL})["answers"]
    assert answers["rival"]["noul"] > 0.5
    assert answers["spam"]["model"] == "scripted" != answers["rival"]["model"]


@pytest.mark.parametrize(("threshold", "state"), [(0.55, "passed"), ({"noul:2": 0.7}, "abstained")])
def test_the_caller_may_set_the_gate(sidecar, threshold, state):
    reply = sidecar.post(PATH, {"state": "unsure", "questions": SPAM, "min_confidence": threshold})
    assert reply["answers"]["spam"]["abstention"] == state


@pytest.mark.parametrize(("state", "tier"), [("hi", "SIMPLE"), ("a proof", "REASONING")])
def test_a_routers_tier_is_the_difficulty(sidecar, state, tier):
    answer = sidecar.post(PATH, {"state": state, "questions": TIER})["answers"]["tier"]
    assert (answer["type"], answer["choice"], answer["probabilities"][tier]) == ("choice", tier, 1)


def test_tokens_count_against_the_key(sidecar_of):
    with sidecar_of(POLICY + "limits: {tokens_per_minute: 100}", env={"GUARD_PROXY_KEY": "k"}) as sidecar:
        body, key = {"state": "word " * 60, "questions": SPAM}, {"x-guard-key": "k"}
        sidecar.post(PATH, body, headers=key)
        sidecar.error(PATH, body, 429, headers=key)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"questions": SPAM}, "`state`"),
        ({"state": "a"}, '"questions"'),
        ({"state": "a", "questions": {"q": {"type": "box"}}}, "noul, choice or score"),
        ({"state": "a", "questions": {"tier": 5}}, '"tier"'),
        ({"state": "a", "questions": SPAM, "min_confidence": 2}, "min_confidence"),
        ({"state": "a", "questions": SPAM, "images": ["data:image/png;base64,AAAA"]}, "`images`"),
    ],
)
def test_bad_input_names_the_cause(sidecar, body, cause):
    assert cause in sidecar.error(PATH, body)
