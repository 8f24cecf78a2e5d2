import json
import logging
import os

import pytest

from guard_proxy.server.logs import BackgroundWriter, JsonFormat, TextFormat


def record(message, error=None):
    exc_info = error and (type(error), error, error.__traceback__)
    return logging.LogRecord("test", logging.ERROR, "", 0, message, None, exc_info)


def test_an_output_that_nobody_reads_blocks_nothing_and_the_loss_is_told():
    reading, writing = os.pipe()
    handler = BackgroundWriter(writing)
    for number in range(30_000):
        handler.handle(record(f"{number:0100}"))
    with open(reading) as lines:
        kept = 0
        while "dropped" not in (line := next(lines)):
            assert len(line) == 101
            kept += 1
        assert kept + int(line.split()[0]) <= 30_000
        assert int(line.split()[0]) > 0
    handler.close()
    os.close(writing)


@pytest.mark.parametrize("formatter", [TextFormat(), JsonFormat()])
def test_a_traceback_leaves_out_the_message_which_may_quote_a_prompt(formatter):
    prompt = "ana@example.com"
    with pytest.raises(KeyError) as caught:
        {}[prompt]
    line = formatter.format(record("failed", caught.value))
    assert "KeyError" in line
    assert "test_logs.py" in line
    assert prompt not in line


def test_a_json_line_is_one_line():
    line = JsonFormat().format(record('two\nlines with "quotes"'))
    assert "\n" not in line
    assert json.loads(line)["message"] == 'two\nlines with "quotes"'
