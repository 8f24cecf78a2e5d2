import re
from pathlib import Path

import pytest

from guard_proxy.calibration.budget import rows_needed
from guard_proxy.questions.presets import BUILTIN
from guard_proxy.rows import read_rows

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("code", blocks("toolkit.md", "python"), ids=lambda code: re.search(r"import (\w+)", code)[1])
def test_each_example_runs_and_its_assertions_hold(code):
    exec(code, {})


def test_the_two_forms_of_rows_say_the_same(tmp_path):
    def read(name, language):
        (tmp_path / name).write_text(blocks("calibration.md", language)[0])
        rows = read_rows(tmp_path / name)
        return [(row.text, row.role, row.action, row.sampled, [*map(row.allowed, BUILTIN.values())]) for row in rows]

    assert read("a.jsonl", "json") == read("a.csv", "csv")


def test_the_table_of_rows_needed():
    fewest = " | ".join(f"{rows_needed(budget):,}" for budget in (0.1, 0.05, 0.01, 0.005, 0.001))
    assert f"| Fewest rows | {fewest} |" in (DOCS / "calibration.md").read_text()
