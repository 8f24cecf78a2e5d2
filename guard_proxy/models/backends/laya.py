"""Laya, in this process or behind its HTTP server."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from guard_proxy.errors import ModelUnavailable, PolicyError, needs_extra
from guard_proxy.models.backends.backend import TooLong, Weights
from guard_proxy.models.backends.network import network, post
from guard_proxy.policy.questions import BackendConfig
from guard_proxy.policy.upstreams import UpstreamConfig
from guard_proxy.questions.spec import spec_of
from guard_proxy.questions.types import Question
from guard_proxy.upstream.pool import Upstreams

Predict = Callable[[str, dict[str, Any]], Any]


class LayaReader:
    room = 1_000

    def __init__(self, predict: Predict) -> None:
        self._predict = predict

    def ask(self, text: str, questions: Sequence[Question]) -> list[Weights]:
        result = self._predict(text, {question.id: _spec(question) for question in questions})
        try:
            if result.get("usage", {}).get("truncated"):
                raise TooLong
            return [_weights(question, result["answers"][question.id]) for question in questions]
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ModelUnavailable("a back end's reply is not in Laya's shape") from None


@cache
def local_laya(source: str) -> Predict:
    try:
        import laya
    except ImportError as error:
        raise PolicyError(needs_extra(f'"{source}"', "laya")) from error
    try:
        agent = laya.load(source)
    except Exception as error:  # The hub client lets its transports' own errors through.
        raise ModelUnavailable(f'cannot load the Laya checkpoint "{source}": {error}') from error
    lock = threading.Lock()

    def predict(text: str, specs: dict[str, Any]) -> Any:
        try:
            with lock:
                return agent.predict(text, specs)
        except (RuntimeError, ValueError) as error:
            raise ModelUnavailable(f"Laya failed: {error}") from error

    return predict


def served_laya(name: str, config: BackendConfig) -> Predict:
    url = (config.laya or "").rstrip("/").removesuffix("/systemone")
    base = url if url.endswith("/v1") else f"{url}/v1"
    server = UpstreamConfig.model_validate({"url": base, "api_key": config.api_key, "model": config.model})
    upstreams = Upstreams({name: server}, connections=network().connections)
    return lambda text, specs: network().run(
        post(upstreams, name, "/v1/systemone", {"state": text, "questions": specs}, config.timeout)
    )


def _spec(question: Question) -> dict[str, Any]:
    spec = spec_of(question)
    if isinstance(criteria := spec.get("criteria"), dict):
        spec["criteria"] = {option: description or None for option, description in criteria.items()}
    return spec


def _weights(question: Question, answer: Mapping[str, Any]) -> Weights:
    if question.type == "noul":
        weights = [1 - float(answer["noul"]), float(answer["noul"])]
    else:
        weights = [float(answer["probabilities"][option]) for option in question.options]
    if not all(0 <= weight <= 1 for weight in weights):
        raise ValueError
    return weights
