"""The validation report as a self-contained HTML page."""

from base64 import b64encode
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from sayso.guard.escaping import escape_control_characters
from sayso.guard.metrics import plots
from sayso.guard.metrics.predictions import Predictions
from sayso.guard.metrics.report import Report
from sayso.guard.policy import Policy


def render_html_report(report: Report, data: Predictions, policy: Policy, source: str) -> str:
    """Render a report with its plots embedded.

    Args:
        report: The result of `validate(data, policy)`.
        data: The labelled probabilities.
        policy: The policy that was validated.
        source: The name of the file or store, for the title.

    Returns:
        An HTML document that loads no external resource.
    """
    bins = round(1 / (report.bins[0].high - report.bins[0].low))
    svgs = {
        "reliability": plots.reliability_plot(data, bins),
        "risk": plots.risk_coverage_plot(data, policy),
        "cost": plots.cost_plot(data, policy.costs),
    }
    images = {name: b64encode(svg.encode()).decode() for name, svg in svgs.items()}
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    return template.render(
        report=report, images=images, source=source, escape_controls=escape_control_characters
    )
