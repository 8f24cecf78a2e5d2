"""One model made of many: each question goes to whatever the policy says answers it."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from guard_proxy.calibration.profile import Calibration
from guard_proxy.models.encoder import LazyEmbedder
from guard_proxy.models.pieces import merged
from guard_proxy.models.protocol import Model
from guard_proxy.policy.policy import Policy
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.reading import Reading
from guard_proxy.questions.types import Question
from guard_proxy.text.email_text import email_text
from guard_proxy.text.segment import Segment


class Panel:
    """With no questions of the policy's own, it is the built-in model under the same name."""

    def __init__(
        self, policy: Policy, builtin: Model, sources: Mapping[str, Model], backends: Mapping[str, Model]
    ) -> None:
        own = policy.own

        def as_asked(models: Mapping[str, Model]) -> dict[str, Model]:
            cleaning = {model: _Cleaning(model) for model in models.values()}
            return {id: cleaning[model] if id in own.cleaned else model for id, model in models.items()}

        self.builtin = builtin
        self.embed = LazyEmbedder(policy.config.model.encoder).embed
        self.seconds = as_asked({id: backends[name] for id, name in own.escalations.items()})
        """By question: who gives a second opinion."""
        self.general = next((backends[name] for name, each in policy.backends.items() if not each.classifier), None)
        """The first back end that can answer any question from its words."""
        self.remote = bool(own.answered_by or own.escalations)
        """Some answers come from a back end, which is far slower than our own models wherever it runs."""
        self._sources, self._questions = as_asked(sources), own.questions
        asked = sorted((repr(own.questions[id]), model.name) for id, model in self._sources.items())
        version = hashlib.sha256(repr(asked).encode()).hexdigest()[:12]
        self.name = f"{builtin.name}+own-{version}" if sources else builtin.name
        self.calibration = Calibration(self.name, builtin.calibration.fits) if sources else builtin.calibration

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        """A question of the policy's is answered as the policy defines it, whatever options it is asked with."""
        if not questions or not (self._sources or self.general):
            return self.builtin.read(segments, questions)
        groups: dict[Model, list[Question]] = {}
        for question in questions:
            groups.setdefault(self._source(question.id), []).append(self._questions.get(question.id, question))
        readings = [source.read(segments, asked) for source, asked in groups.items()]
        return [merged(each) for each in zip(*readings, strict=True)]

    def _source(self, id: str) -> Model:
        return self.builtin if id in BUILTIN else self._sources.get(id) or self.general or self.builtin


class _Cleaning:
    """A model that is shown only what is new in an e-mail."""

    def __init__(self, model: Model) -> None:
        self.name, self.calibration, self._model = f"{model.name}+clean", model.calibration, model

    def read(self, segments: Sequence[Segment], questions: Sequence[Question]) -> list[Reading]:
        return self._model.read([replace(each, text=email_text(each.text)) for each in segments], questions)


def build_panel(policy: Policy, builtin: Model) -> Panel:
    """Fits what has not been fitted before. Raises PolicyError or ModelUnavailable."""
    backends: Mapping[str, Model] = {}
    if policy.backends:
        from guard_proxy.models.backends.build import build_backends

        backends = build_backends(policy)
    sources = {id: backends[name] for id, name in policy.own.answered_by.items()}
    if policy.own.lessons:
        sources |= {id: model for model, ids in _taught(policy) for id in ids}
    return Panel(policy, builtin, sources, backends)


def trained_file(policy: Policy) -> Path | None:
    return None if policy.config.trained is None else policy.own.folder / Path(policy.config.trained).expanduser()


def _taught(policy: Policy) -> Iterator[tuple[Model, Collection[str]]]:
    from guard_proxy.models.builtin.embedder import load_embedder
    from guard_proxy.models.taught.model import ExampleModel, KeywordModel

    lessons = policy.own.lessons
    if by_keywords := {id: lesson for id, lesson in lessons.items() if not lesson.examples}:
        yield KeywordModel(by_keywords.values()), by_keywords
    if by_examples := {id: lesson for id, lesson in lessons.items() if lesson.examples}:
        embedder = load_embedder(policy.config.model.encoder)
        yield ExampleModel.load(by_examples.values(), embedder, trained_file(policy)), by_examples
