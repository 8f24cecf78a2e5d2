import copy
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import laya
import numpy as np
import pytest
import torch

from guard_proxy.errors import InputError
from guard_proxy.models import shortlist
from guard_proxy.models.builtin.embedder import load_embedder
from guard_proxy.models.builtin.model import load_builtin
from guard_proxy.models.shortlist import cached_embed_fn, embed_fn_from_agent, predict_shortlist, shortlist_choice
from guard_proxy.questions.presets import guard_questions
from tests.support.scripted import ScriptedModel


class Embedder:
    """Few distinct vectors, so that ties, zeros and negative cosines are common."""

    VECTORS = ((1, 0), (0, 2), (-1, 0), (3, 4), (0, 0), (np.nan, np.nan), (-5, 12))

    def __init__(self):
        self.calls = []

    def __call__(self, texts):
        self.calls.append(list(texts))
        return [self.VECTORS[zlib.crc32(text.encode()) % len(self.VECTORS)] for text in texts]


def criteria(rng):
    labels = [f"label{number}" for number in rng.sample(range(99), rng.randint(1, 12))]
    return rng.choice([labels, {label: rng.choice([None, "", "words", {"é": 1}]) for label in labels}])


def test_shortlist_choice_matches_laya():
    rng = random.Random(0)
    for _ in range(300):
        state, given, k = rng.choice(["text", {"body": "é"}, ["a", 1]]), criteria(rng), rng.randint(1, 8)
        options = {"instructions": rng.choice([None, "", "Which?"]), "return_scores": True}
        ours, theirs = Embedder(), Embedder()
        labels, scores = laya.shortlist_choice(state, given, theirs, k, **options)
        assert shortlist_choice(state, given, ours, k, **options) == (labels, scores and pytest.approx(scores))
        assert ours.calls == theirs.calls


def test_predict_shortlist_matches_laya_and_leaves_the_questions_alone():
    rng = random.Random(1)
    agent = SimpleNamespace(predict=lambda state, questions, **more: {"asked": repr(questions), "more": more})
    for _ in range(100):
        questions = {id: {"type": "choice", "instructions": id, "criteria": criteria(rng)} for id in "ab"}
        questions["c"] = {"type": "noul", "instructions": "Is it?"}
        before = copy.deepcopy(questions)
        ours, theirs = (
            m.predict_shortlist(agent, "text", questions, Embedder(), 4, lang="de") for m in (shortlist, laya)
        )
        for entry in theirs["shortlist"].values():
            entry["scores"] = entry["scores"] and pytest.approx(entry["scores"])
        assert ours == theirs
        assert questions == before


def test_any_model_is_an_agent_and_the_real_encoder_keeps_the_right_label():
    labels = ["weather forecast", "lost card", "play music", "book a table", "exchange rate", "set an alarm"]
    questions = {"intent": {"type": "choice", "instructions": "", "criteria": labels}}
    embed = embed_fn_from_agent(load_embedder(), batch_size=4)
    result = predict_shortlist(ScriptedModel(), "I can't find my debit card anywhere", questions, embed, k=2)
    assert result["shortlist"]["intent"]["labels"][0] == "lost card"
    assert list(result["answers"]["intent"]["probabilities"]) == result["shortlist"]["intent"]["labels"]


def test_the_built_in_model_embeds_and_answers_over_the_kept_labels():
    model, topic = load_builtin(), guard_questions()["topic"]
    embed = embed_fn_from_agent(model)
    result = predict_shortlist(model, "Why does my Python loop never end?", {"topic": topic}, embed, k=2)
    shares = result["answers"]["topic"]["probabilities"]
    assert list(shares) == result["shortlist"]["topic"]["labels"] and sum(shares.values()) == pytest.approx(1)
    for id in ("topic", "desk"):
        with pytest.raises(InputError, match=f'cannot answer "{id}"'):
            predict_shortlist(model, "text", {id: topic | {"criteria": ["a", "b"]}}, embed)
    with pytest.raises(InputError, match="not str"):
        embed_fn_from_agent("model")


def test_pooling_a_laya_agent_leaves_out_padding():
    def tok(texts, max_length, **_):
        ids = [torch.tensor(list(text.encode()[:max_length])) for text in texts]
        padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True)
        return {"input_ids": padded, "attention_mask": (padded > 0).long()}

    table = torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
    model = SimpleNamespace(encoder=lambda input_ids, **_: SimpleNamespace(last_hidden_state=table[input_ids]))
    agent, texts = SimpleNamespace(tok=tok, model=model, device="cpu"), ["a", "longer text", "mid"]
    np.testing.assert_allclose(*(m.embed_fn_from_agent(agent, 6, 2)(texts) for m in (shortlist, laya)), rtol=1e-5)


def test_cache_matches_laya():
    rng, embedders = random.Random(2), (Embedder(), Embedder())
    ours, theirs = cached_embed_fn(embedders[0], 5), laya.cached_embed_fn(embedders[1], 5)
    for _ in range(300):
        texts = rng.choices("abcdefghij", k=rng.randint(0, 7))
        np.testing.assert_array_equal(ours(texts), theirs(texts))
        assert ours.cache_info() == theirs.cache_info()
        if rng.random() < 0.05:
            ours.cache_clear()
            theirs.cache_clear()
    assert embedders[0].calls == embedders[1].calls


def test_cache_keeps_no_failure_and_no_change_made_by_a_caller():
    replies = iter([[[1.0], [2.0]], [[3.0]]])
    embed = cached_embed_fn(lambda texts: next(replies))
    with pytest.raises(InputError, match="shape"):
        embed(["a"])
    embed(["a"])[0] = 99
    assert embed(["a"]).tolist() == [[3.0]]


def test_cache_across_threads():
    embed = cached_embed_fn(lambda texts: [[float(text)] for text in texts], 8)
    batches = np.random.default_rng(0).integers(0, 30, (2000, 3))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda batch: embed([str(number) for number in batch]), batches))
    np.testing.assert_array_equal(np.array(results)[..., 0], batches)
    info = embed.cache_info()
    assert (info["size"], info["hits"] + info["misses"]) == (8, 6000)


@pytest.mark.parametrize(("labels", "k"), [([], 1), (["a", "a"], 1), ("ab", 1), (["a", "b"], 0), (["a", "b"], True)])
def test_bad_arguments(labels, k):
    with pytest.raises(InputError):
        shortlist_choice("text", labels, Embedder(), k)
