"""Cut a choice of many labels down to those nearest the text, before a slow back end reads it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guard_proxy.calibration.checks import check_count
from guard_proxy.errors import InputError
from guard_proxy.models.encoder import LazyEmbedder
from guard_proxy.questions.spec import as_text, question_from_spec, render_options
from guard_proxy.questions.types import Answer, Question
from guard_proxy.text.segment import Segment

EmbedFn = Callable[[Sequence[str]], ArrayLike]
"""Maps n texts to an array [n, dimensions]."""


def shortlist_choice(
    state: Any,
    criteria: Mapping[Any, Any] | Sequence[Any],
    embed_fn: EmbedFn,
    k: int = 20,
    *,
    instructions: Any = None,
    return_scores: bool = False,
) -> Any:
    """The k labels nearest the state by signed cosine, best first; a tie goes to the earlier label.

    If k covers them all, they come back in their own order and nothing is embedded. With `return_scores` the result is
    (labels, cosines), and the cosines are None when nothing was embedded.
    """
    check_count("k", k)
    options = render_options(question_from_spec("shortlist", {"type": "choice", "criteria": criteria}))
    labels, scores = list(criteria), None
    if k < len(labels):
        query = f"{as_text(instructions)}\n{as_text(state)}" if instructions else as_text(state)
        vectors = _embedded(embed_fn, [query, *options])
        # einsum, unlike BLAS, sums equal rows in the same order, so that their cosines tie exactly.
        lengths = np.linalg.norm(vectors, axis=1)
        products, scale = np.einsum("ij,j->i", vectors[1:], vectors[0]), lengths[1:] * lengths[0]
        cosines = np.divide(products, scale, out=np.zeros_like(products), where=scale > 0).clip(-1, 1)
        nearest = np.argsort(-cosines, kind="stable")[:k]
        labels, scores = [labels[index] for index in nearest], cosines[nearest].tolist()
    return (labels, scores) if return_scores else labels


def predict_shortlist(
    agent: Any,
    state: Any,
    questions: Mapping[str, Mapping[str, Any]],
    embed_fn: EmbedFn,
    k: int = 20,
    **predict_kwargs: Any,
) -> dict[str, Any]:
    """Shortlist each choice, then ask the agent once: a Guard, any Model, or anything with Laya's `predict`.

    Probabilities are over the labels that were kept. The result's `shortlist` has, for each choice, `labels`, `scores`,
    `k`, `n` (the labels that there were) and `passthrough` (none was dropped).
    """
    check_count("k", k)
    asked, report = dict(questions), {}
    for id, spec in questions.items():
        if spec.get("type") != "choice":
            continue
        criteria = spec.get("criteria", ())
        labels, scores = shortlist_choice(
            state, criteria, embed_fn, k, instructions=spec.get("instructions"), return_scores=True
        )
        report[id] = {"labels": labels, "scores": scores, "k": k, "n": len(criteria), "passthrough": scores is None}
        if scores is not None:
            kept = {label: criteria[label] for label in labels} if isinstance(criteria, Mapping) else list(labels)
            # An order has a slot for every option, so it no longer fits.
            asked[id] = {key: value for key, value in spec.items() if key != "option_order"} | {"criteria": kept}
    if hasattr(agent, "predict"):
        return {**agent.predict(state, asked, **predict_kwargs), "shortlist": report}
    typed = [question_from_spec(id, spec) for id, spec in asked.items()]
    model = agent if hasattr(agent, "read") else agent.model
    (reading,) = model.read([Segment(as_text(state), latest=True, **predict_kwargs)], typed)
    answers = {each.id: _narrowed(reading.answers.get(each.id), each, model.name).to_json() for each in typed}
    return {"answers": answers, "shortlist": report}


def _narrowed(answer: Answer | None, asked: Question, model: str) -> Answer:
    """A model that was trained on a question answers with all of its options, in its own order."""
    if answer is None or answer.question.type != asked.type or not set(asked.options) <= set(answer.question.options):
        raise InputError(f'{model} cannot answer "{asked.id}" with those options; a back end answers any question')
    given = dict(zip(answer.question.options, answer.probabilities, strict=True))
    total, count = sum(given[option] for option in asked.options), len(asked.options)
    shares = tuple(given[option] / total if total else 1 / count for option in asked.options)
    return Answer(asked, shares, answer.model, answer.unfamiliar or not total)


def embed_fn_from_agent(agent: Any, max_length: int = 512, batch_size: int = 32) -> EmbedFn:
    """Mean-pool the agent's encoder. A Laya agent's texts are cut at `max_length` tokens.

    For a Guard or any of our models it is the stock sentence encoder, which fine-tuning has not bent towards our own
    questions, and which reads all of a long text.
    """
    check_count("max_length", max_length)
    check_count("batch_size", batch_size)
    embed_batch = partial(_pooled, agent, max_length) if hasattr(agent, "tok") else _embedder_of(agent).embed

    def embed(texts: Sequence[str]) -> NDArray[np.float32]:
        rows = [embed_batch(list(texts[start : start + batch_size])) for start in range(0, len(texts), batch_size)]
        return np.concatenate(rows, dtype=np.float32) if rows else np.empty((0, 0), np.float32)

    return embed


class CachedEmbedFn:
    """Remembers the vectors of the texts that were used last. Safe across threads; a failure is never kept."""

    def __init__(self, embed_fn: EmbedFn, maxsize: int) -> None:
        check_count("maxsize", maxsize)
        self._embed_fn, self._maxsize = embed_fn, maxsize
        self._vectors: OrderedDict[str, NDArray[np.float32]] = OrderedDict()
        self._lock = threading.Lock()
        self._hits = self._misses = 0

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        with self._lock:
            known = {text: self._vectors[text] for text in texts if text in self._vectors}
            missing = [text for text in texts if text not in known]
            for text in texts:
                if text in known:
                    self._vectors.move_to_end(text)
            self._hits += len(texts) - len(missing)
            self._misses += len(missing)
        if missing := list(dict.fromkeys(missing)):
            # Each row is a copy, since a view would keep its whole batch alive.
            rows = (row.astype(np.float32) for row in _embedded(self._embed_fn, missing))
            fresh = dict(zip(missing, rows, strict=True))
            known |= fresh
            with self._lock:
                self._vectors.update(fresh)
                while len(self._vectors) > self._maxsize:
                    self._vectors.popitem(last=False)
        return np.stack([known[text] for text in texts]) if len(texts) else np.empty((0, 0), np.float32)

    def cache_info(self) -> dict[str, int]:
        with self._lock:
            return {"size": len(self._vectors), "maxsize": self._maxsize, "hits": self._hits, "misses": self._misses}

    def cache_clear(self) -> None:
        with self._lock:
            self._vectors.clear()
            self._hits = self._misses = 0


def cached_embed_fn(embed_fn: EmbedFn, maxsize: int = 4096) -> CachedEmbedFn:
    """With this around the embedder, a fixed list of labels is embedded once, and each call embeds only its text."""
    return CachedEmbedFn(embed_fn, maxsize)


def _embedded(embed_fn: EmbedFn, texts: list[str]) -> NDArray[np.float64]:
    vectors = np.asarray(embed_fn(texts), dtype=np.float64)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.shape[1]:
        raise InputError(f"embed_fn must give an array of shape ({len(texts)}, dimensions), not {vectors.shape}")
    return np.nan_to_num(vectors, nan=0.0, posinf=0.0, neginf=0.0)


def _embedder_of(agent: Any) -> Any:
    if hasattr(agent, "embed"):
        return agent
    if hasattr(agent, "model"):
        return _embedder_of(agent.model)
    if not hasattr(agent, "read"):
        raise InputError(f"an agent is a Guard, a model or a Laya agent, not {type(agent).__name__}")
    return LazyEmbedder()


def _pooled(agent: Any, max_length: int, texts: list[str]) -> Any:
    import torch

    tokens = agent.tok(texts, padding=True, truncation=True, max_length=max_length, return_tensors="pt")
    ids, mask = tokens["input_ids"].to(agent.device), tokens["attention_mask"].to(agent.device)
    with torch.inference_mode():
        states = agent.model.encoder(input_ids=ids, attention_mask=mask).last_hidden_state.float()
    return ((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp_min(1)).cpu().numpy()
