import pytest

from guard_proxy.log import labels, search
from guard_proxy.log.logged import find, load
from guard_proxy.log.schema import open_log
from guard_proxy.log.search import Filter, Page
from tests.support.logs import logged

TEXTS = ["100% sure", "a_b [c]*", "Привет, Мир", "今天天气怎么样", "EVIL Plan", "ODD", "MARKER", "back\\slash é?"]


def test_filters_and_words(config):
    rows = logged(config, TEXTS)
    with open_log(config) as database:
        labels.save(database, rows[4], labels.implied(rows[4], "wrong"))

        def found(**wanted):
            return [row.text for row in load(database, search.search(database, Filter(**wanted), seconds=60).keys)]

        for words, index in {
            "%": 0,
            "_": 1,
            "[C]*": 1,
            "мИР": 2,
            "天气": 3,
            "evil p": 4,
            "CODENAME": 6,
            "\\": 7,
            "É?": 7,
        }.items():
            assert found(words=words) == [TEXTS[index]]
        assert found(words="é*") == found(words="' OR 1=1 --") == found(rule="attack") == found(key="x") == []
        assert found(action="block") == found(outcome="fired") == ["MARKER", "EVIL Plan"]
        assert found(rule="attacks") == ["ODD", "EVIL Plan"]
        assert found(rule="attacks", label="none") == found(outcome="unsure") == ["ODD"]
        assert found(label="wrong") == ["EVIL Plan"]
        assert found(since=rows[-1].summary.at, upstream="echo") == TEXTS[-1:]
        assert find(database, rows[2].summary.id).text == TEXTS[2]
        assert find(database, "nul\0") is None


@pytest.mark.parametrize("seconds", [0, 60])
def test_pages_miss_nothing_and_repeat_nothing_even_when_time_runs_out(config, monkeypatch, seconds):
    rows = logged(config, [f"text {number}" + " EVIL" * (number % 9 < 2) for number in range(80)])
    monkeypatch.setattr(search, "_FIRST_STRETCH", 6)
    keys, page = [], Page([], search.END_OF_TIME)
    with open_log(config) as database:
        while page.resume:
            page = search.search(database, Filter(action="block"), page.resume, most=4, seconds=seconds)
            keys += page.keys
    assert keys == [row.summary.at for row in reversed(rows) if "EVIL" in row.text]
