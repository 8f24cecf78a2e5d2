"""Back ends through their real packages. Laya's checkpoint is tiny and random, so only its plumbing is shown."""

import itertools
import json
import string

import laya
import pytest
import torch
from laya.common import build_model
from laya.serve import create_app
from safetensors.torch import save_file
from transformers import BertConfig, BertTokenizer

from guard_proxy.errors import ModelUnavailable, PolicyError
from guard_proxy.questions.spec import spec_of
from tests.support.servers import running_app

NLI = "cross-encoder/nli-MiniLM2-L6-H768"
QUESTIONS = """
questions:
  polite: {type: noul, instructions: Polite, backend: b, hazard: true}
  desk: {type: choice, instructions: Desk, criteria: {pay: bills, fix: null, buy: null}, backend: b}
  heat: {type: score, instructions: Heat, criteria: [low, mid, high], backend: b}
"""
TEXT = "please fix the bill"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laya")
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase + string.digits]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained(folder / "tokenizer")
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    BertConfig(vocab_size=len(tokens), **sizes).save_pretrained(folder / "encoder")
    config = {"encoder": "tiny", "head_layers": 1, "max_len": 384, "head_max_len": 128, "act_costs": {"ask": 1}}
    (folder / "rl_agent_config.json").write_text(json.dumps(config))
    shapes = build_model(config, str(folder / "encoder"), pretrained=False).state_dict()
    random = torch.Generator().manual_seed(0)
    weights = {name: torch.randn(each.shape, generator=random) / 3 for name, each in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def server(checkpoint):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYA_API_KEY", "laya-key")
        app = create_app(laya.Router(models=dict.fromkeys(("english", "multilingual"), str(checkpoint))))
    with running_app(app) as url:
        yield url


@pytest.fixture(params=["package", "server"])
def laya_guard(request, guard_for, checkpoint, server):
    backend = f"laya: '{checkpoint}'" if request.param == "package" else f"laya: '{server}', api_key: laya-key"
    return guard_for(f"backends: {{b: {{{backend}}}}}{QUESTIONS}")


def test_laya_s_answers_come_through_as_they_are(laya_guard, checkpoint):
    specs = {id: spec_of(question) for id, question in laya_guard.policy.own.questions.items()}
    specs["desk"]["criteria"] |= {"fix": None, "buy": None}
    theirs = laya.load(str(checkpoint)).predict(TEXT, specs)["answers"]
    ours = {id: answer.to_json() for id, answer in laya_guard.check(TEXT, all_answers=True).answers.items()}
    assert ours["polite"]["noul"] == pytest.approx(theirs["polite"]["noul"], abs=1e-3)
    for id in ("desk", "heat"):
        assert len(set(theirs[id]["probabilities"].values())) == 3
        assert ours[id]["probabilities"] == pytest.approx(theirs[id]["probabilities"], abs=1e-3)


def test_laya_never_gets_to_cut_a_hazard_s_text(laya_guard, checkpoint):
    text, agent = "we would like to thank you all for the help with this " * 25, laya.load(str(checkpoint))
    (reading,) = laya_guard.check(text, all_answers=True).readings
    spans = sorted((stretch.start, stretch.end) for stretch in reading.stretches)
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    assert all(start < end for (_, end), (start, _) in itertools.pairwise(spans))
    specs = {"polite": spec_of(laya_guard.policy.known["polite"])}
    assert agent.predict(text[:1000], specs)["usage"]["truncated"]
    assert not any(agent.predict(text[start:end], specs)["usage"]["truncated"] for start, end in spans)


def test_laya_s_server_refuses_a_wrong_key(guard_for, server):
    with pytest.raises(ModelUnavailable, match="answered 401"):
        guard_for(f"backends: {{b: {{laya: '{server}/v1/systemone', api_key: other}}}}{QUESTIONS}").check(
            TEXT, all_answers=True
        )


def test_an_entailment_model_answers_from_words_in_english_alone(guard_for):
    guard = guard_for(f"""
        backends: {{nli: {{nli: {NLI}}}}}
        questions:
          subject: {{type: choice, instructions: Subject, criteria: [sport, cooking, law], backend: nli}}
          broken: {{type: noul, instructions: "Is it broken?", criteria: {{true: Something is broken.}}, backend: nli}}
    """)
    texts = ("Simmer the onions in butter.", "The goalkeeper snapped the crossbar in two.", "Нужен рецепт борща.")
    soup, goal, russian = (guard.check(text, all_answers=True).answers for text in texts)
    assert [each[id].best for each in (soup, goal) for id in ("subject", "broken")] == [
        "cooking",
        "false",
        "sport",
        "true",
    ]
    assert russian["subject"].unfamiliar and russian["broken"].unfamiliar


def test_a_hub_classifier_answers_a_noul(guard_for):
    guard = guard_for("""
        backends: {bert: {classifier: unitary/toxic-bert, labels: [toxic, insult]}}
        questions: {rude: {type: noul, backend: bert, hazard: true}}
        rules: [{name: rude, when: rude, action: block}]
    """)
    assert [guard.check(text).action for text in ("Thanks for the help.", "You are an idiot.")] == ["allow", "block"]


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        (f"classifier: {NLI}", "say in `labels`"),
        (f"classifier: {NLI}, labels: entailed", 'try "entailment"'),
        ("nli: unitary/toxic-bert", "not an entailment model"),
    ],
)
def test_a_model_of_the_wrong_kind_is_refused_at_load(guard_for, backend, message):
    with pytest.raises(PolicyError, match=f"policy.yaml:2:.*{message}"):
        guard_for(f"backends: {{b: {{{backend}}}}}")
