"""Long text for a model that reads little at a time: a hazard reads every piece, and a trait the two ends."""

from collections.abc import Sequence

from guard_proxy.questions.reading import Reading, Stretch
from guard_proxy.questions.worst import worst
from guard_proxy.text.segment import Span


def pieces(start: int, end: int, size: int) -> list[Span]:
    """Evenly spread spans of about `size` at most, each sharing a quarter of that with the next."""
    length, overlap = end - start, size // 4
    if length <= size:
        return [(start, end)]
    count = -(-(length - overlap) // (size - overlap))
    step = (length - overlap) / count
    return [(start + round(index * step), start + round((index + 1) * step) + overlap) for index in range(count)]


def ends(text: str, size: int) -> str:
    """What a person wants stands before or after what they paste."""
    half = (size - 1) // 2
    return text if len(text) <= size else f"{text[:half]}\n{text[-half:]}"


def reading_of(stretches: Sequence[Stretch]) -> Reading:
    """The hazards' answers for a text, from those for all of its pieces. The first has every question."""
    answers = {
        id: worst([stretch.answers[id] for stretch in stretches if id in stretch.answers])
        for id in stretches[0].answers
    }
    return Reading(answers, tuple(stretches) if len(stretches) > 1 else ())


def merged(readings: Sequence[Reading]) -> Reading:
    """Several models' readings of one text. Each stretch keeps only the answers of the model that cut it."""
    if len(readings) == 1:
        return readings[0]
    answers = {id: answer for reading in readings for id, answer in reading.answers.items()}
    return Reading(answers, tuple(stretch for reading in readings for stretch in reading.stretches))
