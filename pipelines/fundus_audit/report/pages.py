"""Render a page as one file that opens offline. Every value written into it is escaped."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from fundus_audit.report.findings import figure, region_title, with_interval
from fundus_audit.runs.files import written_whole
from fundus_models.regions import REGIONS


def write_page(template: str, path: Path, **values: Any) -> Path:
    pages = Environment(
        loader=PackageLoader("fundus_audit.report"), autoescape=True, undefined=StrictUndefined
    )
    pages.filters |= {
        "figure": figure,
        "with_interval": with_interval,
        "region_title": region_title,
        "percent": _percent,
    }
    with written_whole(path) as partial:
        partial.write_text(pages.get_template(template).render(values, REGIONS=REGIONS), "utf-8")
    return path


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture_uri(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85, subsampling=0)
    return data_uri(file.getvalue(), "image/jpeg")


def chart_uri(chart: Figure) -> str:
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "fundus-audit"}):
        chart.savefig(file, format="svg", metadata={"Date": None})
    return data_uri(file.getvalue(), "image/svg+xml")


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.01 or not share else f"{share:.2%}"
