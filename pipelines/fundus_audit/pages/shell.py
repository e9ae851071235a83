"""Render a page as one file that opens offline. Every value written into it is escaped."""

import io
import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from fundus_audit.files import written_whole
from fundus_audit.measures.bootstrap import Estimate
from fundus_audit.measures.names import method_title, region_title
from fundus_audit.pages import STATIC
from fundus_audit.pages.encoding import data_uri
from fundus_audit.pages.numbers import figure, percent_with_interval, whole_percent, with_interval
from fundus_audit.pages.outline import outlined
from fundus_models.regions import region_words

_IMPORT = re.compile(r"^import .*\n", re.MULTILINE)


def write_page(package: str, template: str, path: Path, **values: Any) -> Path:
    """`template` is in the `templates` folder of `package`, and may extend page.html."""
    with written_whole(path) as partial:
        partial.write_text(_templates(package).get_template(template).render(values), "utf-8")
    return path


@cache
def _templates(package: str) -> Environment:
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("fundus_audit.pages")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.filters |= {
        "figure": figure,
        "with_interval": lambda estimate: _unbroken(with_interval(estimate)),
        "percent_with_interval": lambda estimate: _unbroken(percent_with_interval(estimate)),
        "region_title": region_title,
        "region_words": region_words,
        "share": whole_percent,
        "percent": _percent,
        "thousands": "{:,}".format,
        "fixed": lambda value, digits: "n/a" if value is None else f"{value:.{digits}f}",
        "stacked": _stacked,
        "method_title": method_title,
        "outlined": outlined,
    }
    pages.globals["static"] = _static
    return pages


def chart_svg(chart: Figure) -> bytes:
    for text in chart.findobj(Text):
        text.set_parse_math(False)  # A name with dollar signs stays a name.
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "fundus-audit"}):
        chart.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def chart_uri(chart: Figure) -> str:
    return data_uri(chart_svg(chart), "image/svg+xml")


def _static(*files: str | Path) -> Markup:
    """The project's own styles or scripts, by default from `STATIC`. Modules are joined into one."""
    return Markup("".join(_IMPORT.sub("", (STATIC / file).read_text("utf-8")) for file in files))


def _unbroken(estimate: str) -> str:
    """A line never ends between an interval's bounds."""
    return estimate.replace(", ", ",\N{NO-BREAK SPACE}")


def _stacked(estimate: Estimate) -> Markup:
    value, _, interval = with_interval(estimate).partition(" ")
    return Markup("{}<br><small>{}</small>").format(value, interval)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or not share else f"{share:.2%}"
