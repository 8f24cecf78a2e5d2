"""A decision, for a person at a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from guard_proxy.policy.decision import Decision
from guard_proxy.policy.expression import starts_harmless
from guard_proxy.policy.verdict import Fired
from guard_proxy.questions.types import Answer

_COLOURS = {"block": "red", "respond": "blue", "drop": "magenta", "redact": "cyan", "flag": "yellow", "allow": "green"}
_BAR = 20
_EXCERPT = 300


def show_decision(console: Console, decision: Decision) -> None:
    headline = Text.assemble((decision.action.upper(), f"bold {_COLOURS[decision.action]}"))
    if decision.shadow:
        headline.append("  (shadow mode: nothing is changed)")
    if decision.policy.upstreams and decision.action not in ("block", "respond"):
        headline.append(f"  to {decision.upstream}")
    console.print(headline)
    text = decision.submission.segments[0].text
    for rule in decision.rules:
        console.print(_rule(rule, text))
    if decision.error:
        console.print(Text(f"  error: {decision.error}", "red"))
    if decision.response is not None:
        console.print(Text(f"  response: {decision.response}"))
    elif decision.edits and not decision.blocked:
        console.print(Text(f"  forwarded as: {excerpt(decision.text or '')}"))
    table = Table("question", "answer", "", "p", "", box=None, header_style="dim")
    for answer in decision.answers.values():
        table.add_row(*_cells(answer, decision.thresholds.gated(answer)["abstention"], console.options.ascii_only))
    console.print("", table)


def excerpt(text: str, most: int = _EXCERPT) -> str:
    """On one line, with nothing that a terminal would take for a command."""
    shown = "".join(char if char.isprintable() else " " for char in text[:most])
    return shown + ("..." if len(text) > most else "")


def _rule(rule: Fired, text: str) -> Text:
    notes = [note for note, holds in (("unsure", rule.outcome == "abstained"), ("shadow", rule.shadow)) if holds]
    line = Text.assemble("  rule ", (rule.name, "bold"), ": ", (rule.action, _COLOURS[rule.action]))
    if notes:
        line.append(f" ({', '.join(notes)})")
    if rule.stretch and rule.action in ("block", "drop", "flag"):
        line.append(f'  at {rule.stretch[0]}: "{excerpt(text[slice(*rule.stretch)], 80)}"', "dim")
    return line


def _cells(answer: Answer, gate: str, ascii_only: bool) -> list[Text]:
    """A noul's bar is P(yes); any other's is the probability of the answer shown."""
    question = answer.question
    if question.type == "noul":
        label, p = "yes" if answer.best == "true" else "no", answer.probabilities[1]
    else:
        label, p = answer.best, answer.answer_confidence
    if question.type == "score":
        label += f" of {question.options[-1]}"
    alarming = question.hazard and starts_harmless(question) and answer.best != question.options[0]
    colour = "yellow" if gate == "abstained" else "red" if alarming else "cyan"
    full, empty = "#." if ascii_only else "█░"
    filled = round(p * _BAR)
    bar = Text.assemble((full * filled, colour), (empty * (_BAR - filled), "dim"))
    note = "unfamiliar" if answer.unfamiliar else "unsure" if gate == "abstained" else ""
    return [Text(question.id), Text(label, "bold" if alarming else ""), bar, Text(f"{p:.2f}"), Text(note, "yellow")]
