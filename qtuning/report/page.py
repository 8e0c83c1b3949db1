"""The report: one HTML file with no script and nothing to fetch."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from qtuning.atomic import write_whole
from qtuning.errors import InputError
from qtuning.operations.breakdown import with_matrix
from qtuning.operations.tagging import spelled_tag
from qtuning.report import charts, wording
from qtuning.report.facts import Facts, gather
from qtuning.results import Reported
from qtuning.workspace.workspace import Workspace


def write_report(workspace: Workspace, path: Path) -> Reported:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the report, such as {path / 'report.html'}.")
    facts = gather(workspace)
    page = render(facts).encode(errors="backslashreplace")
    write_whole(path.resolve() if path.is_file() else path, page)
    return Reported(path=str(path), revision=facts.status.revision)


def render(facts: Facts) -> str:
    environment = Environment(
        loader=PackageLoader("qtuning.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for spell in (wording.figure, wording.counted, wording.measure, wording.setting):
        environment.filters[spell.__name__] = spell
    environment.filters["measures"] = wording.with_measures
    environment.filters["commands"] = lambda message: environment.filters["safe"](wording.with_commands(message))
    columns = facts.columns
    return environment.get_template("report.html").render(
        facts=facts,
        draw=charts,
        wording=wording,
        with_matrix=with_matrix,
        spelled_tag=spelled_tag,
        axis=charts.Axis(columns[0].entry.revision, columns[-1].entry.revision),
        names=facts.charted,
        lowest=charts.lowest_shown(score for column in columns for score in column.known_scores),
    )
