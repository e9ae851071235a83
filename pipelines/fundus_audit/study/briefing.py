"""What readers get before they start: the question in words, and a practice case."""

import io
from functools import cache

import numpy as np
from PIL import Image

from fundus_audit.pages.overlay import heat_layer
from fundus_audit.study.database import Study

_THRESHOLDS = {
    1: "any diabetic retinopathy: one microaneurysm or more (ICDR grade 1 or worse)",
    2: "more than microaneurysms alone (ICDR grade 2, moderate, or worse)",
    3: "severe or proliferative diabetic retinopathy (ICDR grade 3 or 4)",
    4: "proliferative diabetic retinopathy (ICDR grade 4)",
}
_ICDR = (
    "Grade the diabetic retinopathy in each photograph on the ICDR scale. In order, the choices are: no "
    "sign; microaneurysms only; more than that, but not severe; over 20 haemorrhages in each quadrant, "
    "venous beading in two, or prominent IRMA in one; and new vessels, or a vitreous or preretinal "
    "haemorrhage."
)


def question(study: Study) -> str:
    """The choices are defined only where the cases' grades and true classes show what they mean."""
    choices = study.settings["choices"]
    known = study.rows("SELECT DISTINCT grade, truth FROM cases WHERE grade NOT NULL AND truth NOT NULL")
    if len(choices) == 5 and known and all(grade == truth for grade, truth in known):
        return _ICDR
    asked = f"For each photograph, choose {', '.join(choices[:-1])} or {choices[-1]}."
    fitting = [cut for cut in _THRESHOLDS if all((grade >= cut) == truth for grade, truth in known)]
    by_name = {"dr": 1, "any dr": 1, "referable": 2, "referable dr": 2}.get(choices[-1].lower())
    threshold = fitting[0] if len(fitting) == 1 else by_name
    if len(choices) != 2 or threshold not in fitting:
        return asked
    return f"{asked} {choices[1]} means {_THRESHOLDS[threshold]}."


@cache
def practice_heatmap() -> bytes:
    """A made-up one, on the macula of the practice photograph."""
    y, x = np.mgrid[:128, :128] / 128
    file = io.BytesIO()
    Image.fromarray(heat_layer(np.exp(-((x - 0.5) ** 2 + (y - 0.5) ** 2) / 0.006))).save(file, "WEBP")
    return file.getvalue()
