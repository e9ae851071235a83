"""Maps that know nothing of what the model learned. A method is trusted only as far as it beats them."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import pandas as pd

from fundus_audit.regions.masks import Region
from fundus_audit.runs.folder import RunFolder
from fundus_audit.runs.heatmaps import read_heatmaps
from fundus_audit.runs.masks import read_coverage
from fundus_audit.runs.tables import frame_of
from fundus_audit.scoring.measures import top_share
from fundus_audit.scoring.scorer import Scorer
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import Photograph
from fundus_models.imaging.placed import PlacedMap

CONTROLS = {
    "other_patient": "another patient's map",
    "random_weights": "randomised weights",
    "centre_prior": "a centre prior",
    "edges": "an edge filter",
}
CENTRE_SPREAD = 0.5  # retina radii


def model_free_controls(photograph: Photograph, geometry: Geometry) -> dict[str, PlacedMap]:
    green = cv2.GaussianBlur(geometry.image(photograph.pixels)[..., 1].astype(np.float32), (0, 0), 1)
    # The retina's own outline is left out, or it would take most of the map and make the filter easy to beat.
    edges = np.hypot(*np.gradient(green))
    return {
        "centre_prior": PlacedMap(np.exp(-((geometry.radii() / CENTRE_SPREAD) ** 2) / 2), geometry.crop),
        "edges": PlacedMap(edges * geometry.retina(margin=0.03), geometry.crop),
    }


def other_patient_scores(run: RunFolder, sampled: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Rows of controls.parquet, from what the run kept of the `sampled` rows of images.parquet.

    Each photograph takes the maps of the next one of another patient, and if possible of the same side.
    """
    size, seed = run.settings["score_size"], run.settings["seed"]
    cases = sampled.fillna({"eye": ""}).to_dict("records")
    masks = run.table("masks", filters=[("image_id", "in", sampled.image_id.tolist())])
    heatmaps = read_heatmaps(run, sampled.image_id.tolist())
    for position, case in enumerate(cases):
        others = [
            other for other in cases[position:] + cases[:position] if other["patient"] != case["patient"]
        ]
        if not others:
            continue
        donor = next((other for other in others if other["eye"] == case["eye"]), others[0])
        geometry, theirs = frame_of(case, size), frame_of(donor, size)
        own = masks[masks.image_id == case["image_id"]].to_dict("records")
        regions = {Region(row["region"], row["mask_source"]): read_coverage(row).values for row in own}
        scorer = Scorer(geometry, regions, np.random.default_rng([seed, position]))
        for (image_id, model, method), (values, extent) in heatmaps.items():
            if image_id == donor["image_id"]:
                moved = PlacedMap(values, geometry.box_to_source(theirs.box_from_source(extent)))
                key = {
                    "image_id": case["image_id"],
                    "model": model,
                    "method": method,
                    "control": "other_patient",
                }
                yield from (key | row for row in scorer.score(scorer.weigh(moved, top_share(method))))
