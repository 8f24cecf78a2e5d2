"""An evaluation as one HTML file, with no script and nothing fetched."""

import jinja2

from guard_proxy.evaluation import plots
from guard_proxy.evaluation.results import Evaluation
from guard_proxy.evaluation.tables import tables_of


def render_report(evaluation: Evaluation) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("guard_proxy.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("report.html").render(evaluation=evaluation, tables=tables_of(evaluation), plots=plots)
