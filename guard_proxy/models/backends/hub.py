"""Text classifiers and entailment models from the model hub, run with transformers."""

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from guard_proxy.calibration.records import softmax
from guard_proxy.errors import ModelUnavailable, PolicyError, needs_extra
from guard_proxy.models.backends.backend import TooLong, Weights
from guard_proxy.policy.mistakes import unknown
from guard_proxy.questions.types import Question

_MOST_TOKENS = 512
_HARMLESS = {"label_0", "safe", "benign", "legit", "neutral", "ham", "non-toxic", "not_toxic", "non_toxic", "ok"}


class _Classifier:
    def __init__(self, source: str) -> None:
        try:
            from transformers import AutoModelForSequenceClassification, AutoTokenizer
        except ImportError as error:
            raise PolicyError(needs_extra(f'"{source}"', "torch")) from error
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(source)
            self._model, report = AutoModelForSequenceClassification.from_pretrained(
                source, trust_remote_code=False, output_loading_info=True
            )
        except Exception as error:  # The hub client lets its transports' own errors through.
            raise ModelUnavailable(f'cannot load "{source}": {error}') from error
        if report["missing_keys"]:
            raise PolicyError(f'"{source}" is not a trained text classifier: its answers would be random')
        config = self._model.config
        self.labels: list[str] = [config.id2label[index].casefold() for index in range(config.num_labels)]
        self.independent: bool = config.problem_type == "multi_label_classification" or config.num_labels == 1
        self.tokens: int = min(self._tokenizer.model_max_length, _MOST_TOKENS)
        self._source = source
        self._lock = threading.Lock()

    def logits(self, text: str, hypotheses: Sequence[str] = ()) -> NDArray[np.float64]:
        """One row for the text alone, or one for each hypothesis."""
        import torch

        texts = ([text] * len(hypotheses), list(hypotheses)) if hypotheses else ([text],)
        with self._lock, torch.inference_mode():
            # Text that spells a special token must not be able to end the premise.
            batch = self._tokenizer(*texts, padding=True, return_tensors="pt", split_special_tokens=True, verbose=False)
            if batch["input_ids"].shape[1] > self.tokens:
                raise TooLong
            try:
                return np.array(self._model(**batch).logits.tolist())
            except (RuntimeError, ValueError, IndexError) as error:
                raise ModelUnavailable(f'"{self._source}" failed: {error}') from error


_load = cache(_Classifier)


class ClassifierReader:
    """P(yes) is the sum over the named labels, or the highest where the labels do not exclude each other."""

    def __init__(self, source: str, labels: Sequence[str]) -> None:
        self._model = _load(source)
        self.room = 3 * self._model.tokens
        known = self._model.labels
        wanted = [label.casefold() for label in labels] or [label for label in known if label not in _HARMLESS]
        if not labels and len(wanted) != 1:
            raise PolicyError(f'say in `labels` which of the labels of "{source}" mean yes: {", ".join(known)}')
        if strange := [label for label in wanted if label not in known]:
            raise PolicyError(f'"{source}": {unknown("label", strange[0], known)}')
        self._yes = sorted({known.index(label) for label in wanted})

    def ask(self, text: str, questions: Sequence[Question]) -> list[Weights]:
        (logits,) = self._model.logits(text)
        if self._model.independent:
            yes = float(1 / (1 + np.exp(-logits[self._yes].max())))
        else:
            yes = min(1.0, float(softmax(logits)[self._yes].sum()))
        return [(1 - yes, yes)] * len(questions)


class EntailmentReader:
    """The text is the premise, and each option a hypothesis."""

    def __init__(self, source: str) -> None:
        self._model = _load(source)
        self.room = 3 * self._model.tokens
        labels = self._model.labels
        if "entailment" not in labels:
            raise PolicyError(f'"{source}" is not an entailment model: its labels are {", ".join(labels)}')
        self._entails = labels.index("entailment")
        self._denies = labels.index("contradiction") if "contradiction" in labels else 1 - self._entails

    def ask(self, text: str, questions: Sequence[Question]) -> list[Weights]:
        return [self._weights(text, question) for question in questions]

    def _weights(self, text: str, question: Question) -> Weights:
        logits = self._model.logits(text, _hypotheses(question))
        if question.type != "noul":
            return list(softmax(logits[:, self._entails]).tolist())
        # Neutral is left out: it is what these models say of most true things too, and would read as a sure no.
        yes = float(softmax(logits[0, [self._denies, self._entails]])[1])
        return 1 - yes, yes


def _hypotheses(question: Question) -> list[str]:
    if question.type == "noul":
        return [question.descriptions[1] or question.instructions]
    if question.type == "score":
        return [f"{question.instructions} {level}" for level in question.descriptions]
    described = zip(question.options, question.descriptions, strict=True)
    return [
        f"This text is about {': '.join(filter(None, (label.replace('_', ' '), text)))}." for label, text in described
    ]
