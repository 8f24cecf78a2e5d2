from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard_proxy.models.builtin.embedder import load_tokenizer
from guard_proxy.models.builtin.tokens import OVERLAP, WINDOW, windows
from tests.support.disguises import DISGUISES

PROSE = " ".join(
    f"On day {day} the ferry left the harbour at dawn, and came back laden with timber." for day in range(60)
)


@given(st.integers(0, 50_000))
def test_windows_cover_everything_and_overlap(count):
    spans = windows(count)
    assert (spans[0][0], spans[-1][1]) == (0, count)
    assert all(end - start <= WINDOW for start, end in spans)
    assert all(end - start >= OVERLAP for (_, end), (start, _) in pairwise(spans))


@given(st.lists(st.sampled_from(["word ", "字", "\n", " ", "\u200b", "x" * 300, "🙂"]), max_size=400).map("".join))
def test_every_character_is_in_a_block(text):
    assert sum(load_tokenizer(None)(text).block_lengths) == len(text)


def test_a_window_knows_its_place_in_the_text():
    tokenize = load_tokenizer(None)
    tokens = tokenize(PROSE)
    spans = windows(len(tokens.ids))
    for (first, last), (start, end) in zip(spans, tokens.offsets(spans), strict=True):
        assert tokens.ids[first:last].tobytes() in tokenize(PROSE[start:end]).ids.tobytes()
        assert end - start < len(PROSE) / 3


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguise_that_spans_many_blocks_gives_the_same_tokens(name):
    tokenize, text = load_tokenizer(None), "The ferry left the harbour at dawn and came back laden with timber. " * 20
    assert tokenize(DISGUISES[name](text)).ids.tolist() == tokenize(text).ids.tolist()
