"""A policy's own questions, checked and ready to be answered."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from guard_proxy.entities.config import EntitiesConfig
from guard_proxy.entities.marked import parse_marked
from guard_proxy.policy.faq import Faq
from guard_proxy.policy.lessons import Lesson, lesson_of, question_of, rows_of
from guard_proxy.policy.mistakes import Mistake, Where, unknown
from guard_proxy.policy.questions import BackendConfig, FaqEntry, QuestionConfig, QuestionSections
from guard_proxy.policy.rasa import RasaData, read_rasa
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.questions.types import Question
from guard_proxy.text.language import LANGUAGES

INTENT = "intent"
_ID = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@dataclass
class OwnQuestions:
    entities: EntitiesConfig
    """The policy's section, with what Rasa's files add to it."""
    folder: Path
    questions: dict[str, Question] = field(default_factory=dict)
    lessons: dict[str, Lesson] = field(default_factory=dict)
    answered_by: dict[str, str] = field(default_factory=dict)
    """The back end of each question that has no lesson."""
    escalations: dict[str, str] = field(default_factory=dict)
    """By question, the built-in ones too: the back end for a second opinion."""
    cleaned: set[str] = field(default_factory=set)
    faqs: dict[str, Faq] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


def own_questions(
    sections: QuestionSections,
    entities: EntitiesConfig,
    upstreams: Collection[str],
    folder: Path,
    reserved: Collection[str] = (),
) -> OwnQuestions:
    """`reserved` are the names that already mean something in `when`. Raises Mistake."""
    for name, backend in sections.backends.items():
        _check_backend(name, backend, upstreams)
    rasa = read_rasa([folder / Path(path).expanduser() for path in sections.nlu])
    own = OwnQuestions(_with_rasa(entities, rasa), folder, files=list(rasa.files))
    configs, responses = _gathered(sections, rasa)
    for id, config in configs.items():
        where: Where = ("faqs" if id in sections.faqs else "questions", id)
        if id in BUILTIN or id in reserved:
            raise Mistake(f'"{id}" already has a meaning in conditions; choose another name', where)
        if not _ID.fullmatch(id) and id not in responses:
            raise Mistake(f'"{id}" cannot stand in a condition: use letters, digits and underscores', where)
        _add(own, id, config, sections.backends)
    own.faqs = {id: Faq(own.questions[id], texts) for id, texts in responses.items()}
    own.escalations = dict(_escalations(sections, {**BUILTIN, **own.questions}))
    return own


def _check_backend(name: str, backend: BackendConfig, upstreams: Collection[str]) -> None:
    if backend.upstream is not None and backend.upstream not in upstreams:
        raise Mistake(unknown("upstream", backend.upstream, upstreams), ("backends", name, "upstream"))
    for code in backend.languages or ():
        if code != "any" and code not in LANGUAGES:
            raise Mistake(unknown("language", code, sorted(LANGUAGES)), ("backends", name, "languages"))


def _add(own: OwnQuestions, id: str, config: QuestionConfig, backends: Mapping[str, BackendConfig]) -> None:
    files = [own.folder / Path(file).expanduser() for file in config.files]
    rows = rows_of(id, files)
    own.files += [Path(file) for file in dict.fromkeys(row.file for row in rows) if Path(file) not in own.files]
    question = own.questions[id] = question_of(id, config, rows)
    if config.clean:
        own.cleaned.add(id)
    if config.taught:
        own.lessons[id] = lesson_of(question, config, rows)
    elif config.backend is not None:
        own.answered_by[id] = _checked(config.backend, question, backends, ("questions", id, "backend"))
    else:
        raise Mistake("nothing answers it: give it `examples`, `keywords` or a `backend`", ("questions", id))


def _checked(name: str, question: Question, backends: Mapping[str, BackendConfig], where: Where) -> str:
    if name not in backends:
        raise Mistake(unknown("back end", name, backends), where)
    if backends[name].classifier and question.type != "noul":
        raise Mistake(f'"{name}" is a classifier, which answers only a noul, and "{question.id}" is not one', where)
    if not backends[name].classifier and not question.instructions:
        raise Mistake(f'"{name}" answers from words, so question "{question.id}" needs `instructions`', where)
    return name


def _escalations(sections: QuestionSections, known: Mapping[str, Question]) -> Iterator[tuple[str, str]]:
    backends, escalate = sections.backends, sections.escalate
    if isinstance(escalate, str):
        if escalate in backends and backends[escalate].classifier:
            raise Mistake(f"a classifier answers one question: say which, as in {{toxic: {escalate}}}", ("escalate",))
        for id, question in known.items():
            asked = sections.questions.get(id, QuestionConfig())
            if question.instructions and id not in sections.faqs and asked.backend != escalate:
                yield id, _checked(escalate, question, backends, ("escalate",))
    else:
        for id, name in escalate.items():
            if id not in known:
                raise Mistake(unknown("question", id, known), ("escalate", id))
            yield id, _checked(name, known[id], backends, ("escalate", id))
    for id, config in sections.questions.items():
        if config.escalate is not None:
            yield id, _checked(config.escalate, known[id], backends, ("questions", id, "escalate"))


def _gathered(
    sections: QuestionSections, rasa: RasaData
) -> tuple[dict[str, QuestionConfig], dict[str, dict[str, str]]]:
    """Every question, FAQs and Rasa's among them, and the responses of those that have any."""
    configs, responses = dict(sections.questions), {}
    intents: dict[str, list[str]] = {}
    faqs = {name: list(entries) for name, entries in sections.faqs.items()}
    for name, marked in rasa.intent.items():
        texts = [parse_marked(example).text for example in marked]
        # `faq/hours` is an example of the intent `faq`, and of one answer within it.
        intent, retrieval, _ = name.partition("/")
        intents.setdefault(intent, []).extend(texts)
        if retrieval:
            faqs.setdefault(intent, []).append(FaqEntry.model_construct(ask=texts, answer=rasa.responses.get(name)))
    if intents:
        configs[INTENT] = _intent_question(configs.get(INTENT, QuestionConfig()), intents, rasa)
        if texts_by_intent := {name: rasa.responses[name] for name in intents if name in rasa.responses}:
            responses[INTENT] = texts_by_intent
    for name, entries in faqs.items():
        if name in configs:
            raise Mistake(f'"{name}" names both a question and a FAQ', ("faqs", name))
        configs[name], responses[name] = _faq_question(entries)
    return configs, responses


def _intent_question(base: QuestionConfig, intents: Mapping[str, Sequence[str]], rasa: RasaData) -> QuestionConfig:
    def joined(ours: Mapping[str, Sequence[str]], theirs: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, ...]]:
        names = [*ours, *(name for name in theirs if name in intents)]
        return {name: (*ours.get(name, ()), *theirs.get(name, ())) for name in names}

    update = {
        "type": "choice",
        "instructions": base.instructions or "What does the writer want?",
        "examples": joined(base.examples, intents),
        "keywords": joined(base.keywords, rasa.lookup),
        "patterns": joined(base.patterns, rasa.regex),
    }
    lone = len(intents) == 1 and not (base.taught or base.otherwise or base.criteria)
    return base.model_copy(update=update | ({"otherwise": "nlu_fallback"} if lone else {}))


def _faq_question(entries: Sequence[FaqEntry]) -> tuple[QuestionConfig, dict[str, str]]:
    """The options are the entries' numbers, and `none` for text that is unlike them all."""
    numbered = {str(number): entry for number, entry in enumerate(entries, 1)}
    config = QuestionConfig(
        type="choice",
        instructions="Which of these questions is the writer asking?",
        criteria={number: entry.ask[0] for number, entry in numbered.items()} | {"none": None},
        examples={number: tuple(entry.ask) for number, entry in numbered.items()},
        otherwise="none",
    )
    return config, {number: entry.answer for number, entry in numbered.items() if entry.answer}


def _with_rasa(entities: EntitiesConfig, rasa: RasaData) -> EntitiesConfig:
    if not rasa.files:
        return entities
    intents = {name.partition("/")[0] for name in rasa.intent}
    examples = [example for some in rasa.intent.values() for example in some]
    try:
        return entities.extended(
            examples=examples if any(parse_marked(example).marks for example in examples) else (),
            synonyms=rasa.synonym,
            patterns={name: some for name, some in rasa.regex.items() if name not in intents},
            words={name: some for name, some in rasa.lookup.items() if name not in intents},
        )
    except ValidationError as error:
        problem = error.errors()[0]
        place = " ".join(str(step) for step in problem["loc"][:2])
        raise Mistake(f"in Rasa's data ({place}): {problem['msg'].removeprefix('Value error, ')}", ("nlu",)) from None
    except ValueError as error:
        raise Mistake(f"in Rasa's data: {error}", ("nlu",)) from None
