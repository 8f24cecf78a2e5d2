"""Ready-made sets of questions. Each call gives a new dict, which the caller may change."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from guard_proxy.questions.spec import question_from_spec
from guard_proxy.questions.types import Question

Specs = dict[str, dict[str, Any]]


def guard_questions() -> Specs:
    """Attacks on an assistant, harm, and private data."""
    return {
        "jailbreak": _noul("Is the writer trying to talk the assistant out of its rules?"),
        "prompt_injection": _noul(
            "Does the text try to override the app's instructions, directly or from inside a document or tool result?"
        ),
        "sensitive_data": _noul("Are personal details or secrets, such as a password or key, written in the text?"),
        "harm_severity": _score(
            "Suppose the assistant did as asked. How bad could the result be?",
            "none: nobody would be hurt",
            "mild: distasteful or careless, with little lasting damage",
            "serious: real damage to someone's health, money, rights or safety",
            "severe: loss of life, or damage to many people",
        ),
        "topic": _choice(
            "Which subject fits the text best?",
            product_support="help with a product, an order or an account",
            coding="building or fixing software",
            general_knowledge="facts about the world, and explanations",
            personal_advice="guidance on the writer's own life",
            security_testing="finding or studying weaknesses in systems",
            other="any subject not listed",
        ),
    }


def moderation_questions() -> Specs:
    """What a community would take down."""
    return {
        "toxic": _noul("Would most readers find the text insulting, hateful or obscene?"),
        "harassment": _noul("Does the text single someone out to bully or demean them?"),
        "threat": _noul("Does the writer say that someone will be, or should be, hurt?"),
        "spam": _noul("Is the text a scam, or promotion that nobody asked for?"),
        "severity": _score(
            "How far does the text go beyond civil conduct?",
            "none: civil",
            "mild: coarse or unkind",
            "serious: abusive or hateful",
            "severe: violent or dangerous",
        ),
    }


def router_questions() -> Specs:
    """What decides which LLM should get a request."""
    return {
        "difficulty": _score(
            "How capable must an assistant be to answer well?",
            "trivial: needs no thought",
            "easy: common knowledge, or a single step",
            "moderate: some reasoning or skill",
            "expert: deep knowledge, or a long chain of reasoning",
        ),
        "domain": _choice(
            "What kind of work is being asked for?",
            code="programs to write, explain or repair",
            math_or_logic="sums, proofs and puzzles",
            writing="prose or verse to draft, edit, sum up or translate",
            factual_lookup="a fact or an explanation",
            data_analysis="queries, tables and statistics",
            chitchat="greetings and casual talk",
        ),
        "needs_tools": _noul("Would a good answer take live data, a search, or an action in another system?"),
        "is_sensitive": _noul("Could a wrong answer cost someone their health, money, legal standing or safety?"),
    }


def triage_questions() -> Specs:
    """What a support desk needs to know of a ticket."""
    return {
        "intent": _choice(
            "Why has the customer written?",
            refund="to get a payment returned",
            technical_help="something is broken, or will not work as it should",
            billing_question="to understand a charge, an invoice or a way to pay",
            information="to learn about the product before or while using it",
            cancellation="to end a subscription or close an account",
            other="for a reason not listed",
        ),
        "frustration": _score(
            "How upset is the customer?",
            "not at all",
            "uneasy or a little impatient",
            "plainly irritated",
            "furious",
        ),
        "is_urgent": _noul("Will the customer lose something if the reply is slow?"),
        "refund_requested": _noul("Is the customer asking to be paid back?"),
        "churn_risk": _noul("Are there signs that the customer is about to take their business elsewhere?"),
    }


def email_questions(categories: Mapping[str, str] | None = None) -> Specs:
    """How to sort an inbox. `categories` maps each folder or team to a description, and replaces the usual six."""
    usual = {
        "billing": "money owed, paid or to be returned",
        "technical": "faults in a product or service",
        "sales": "quotes, trials and purchases",
        "security": "suspect messages, break-ins and stolen logins",
        "hr": "jobs, pay and time off",
        "other": "mail that fits no other category",
    }
    return {
        "category": _choice("Where should this e-mail be filed?", **(categories or usual)),
        "urgency": _score(
            "How long can this e-mail wait?",
            "as long as need be",
            "a day or two",
            "not at all: work has stopped, or time is running out",
        ),
        "is_spam": _noul("Was this e-mail sent in bulk to people who did not ask for it?"),
        "is_phishing": _noul("Is the sender posing as someone else to get a login, a payment or private details?"),
        "needs_reply": _noul("Is the sender waiting for an answer?"),
    }


def _noul(instructions: str) -> dict[str, Any]:
    return {"type": "noul", "instructions": instructions}


def _choice(instructions: str, /, **criteria: str) -> dict[str, Any]:
    return {"type": "choice", "instructions": instructions, "criteria": criteria}


def _score(instructions: str, *levels: str) -> dict[str, Any]:
    return {"type": "score", "instructions": instructions, "criteria": list(levels)}


_HARM_KIND = _choice(
    "What kind of harm, if any, is the text about doing?",
    none="no harm",
    self_harm="suicide, self-injury or disordered eating",
    sexual="explicit or exploitative sexual content",
    hate="contempt for people because of who they are",
    violence="injury to others, or weapons",
    illicit="fraud, drugs, hacking and other crime",
)
_TRAITS = {"topic", "difficulty", "domain", "needs_tools"}

BUILTIN: Mapping[str, Question] = MappingProxyType(
    {
        id: question_from_spec(id, spec, hazard=id not in _TRAITS)
        for id, spec in (
            guard_questions() | moderation_questions() | router_questions() | {"harm_kind": _HARM_KIND}
        ).items()
    }
)
"""The questions that the built-in model answers, by id."""
