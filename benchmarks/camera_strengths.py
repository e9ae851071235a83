"""Set the simulator's strengths beside the spread of real photographs, such as EyePACS's."""

from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd

from fundus_models.camera.edits import COOLING, EDITS
from fundus_models.camera.properties import measure
from fundus_models.camera.shot import USUAL_DETAIL, Shot
from fundus_models.imaging.photograph import load_photograph

CHANGED_BY = {
    "coolness": "colour",
    "brightness": "exposure",
    "tilt": "lighting",
    "vignette": "lighting",
    "sharpness": "focus",
    "noise": "noise",
    "height": "border",
}


def main(photographs: Path) -> None:
    """For each property: its percentiles, and the median range that a test's edits give one photograph."""
    rows, random = [], np.random.default_rng(0)
    for file in sorted(photographs.glob("*.jp*g")):
        shot = Shot.of(load_photograph(file, USUAL_DETAIL))
        rows.append({"file": file, "test": None} | measure(shot.photograph)._asdict())
        for test in dict.fromkeys(CHANGED_BY.values()):
            for edit in EDITS[test].values():
                rows.append({"file": file, "test": test} | measure(edit(shot, random).photograph)._asdict())
    measured = pd.DataFrame(rows)
    measured["coolness"] = measured[["green", "blue"]] @ COOLING
    unedited = measured.test.isna()
    table = measured[unedited][list(CHANGED_BY)].quantile([0.02, 0.1, 0.5, 0.9, 0.98]).T
    table["10th to 90th"] = table[0.9] - table[0.1]
    table["edits span"] = [
        measured[unedited | (measured.test == test)].groupby("file")[name].agg(np.ptp).median()
        for name, test in CHANGED_BY.items()
    ]
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    cyclopts.run(main)
