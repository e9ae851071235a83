"""Pictures of single photographs, drawn from what the run kept rather than from the originals."""

from typing import Any

import cv2
import numpy as np

from fundus_audit.report.contact_sheet import outline_regions
from fundus_audit.report.overlay import heat_overlay
from fundus_audit.report.pages import picture_uri
from fundus_audit.runs.folder import RunFolder
from fundus_audit.runs.heatmaps import read_heatmaps
from fundus_audit.runs.masks import read_mask
from fundus_models.attribution.settings import METHODS
from fundus_models.imaging.geometry import Circle, Geometry

CASES = 10
SIDE = 384


def gallery(run: RunFolder, model: str) -> list[dict[str, Any]]:
    """Kept photographs, evenly spread from the model's highest disease score to its lowest."""
    kept = run.table("previews", columns=["image_id"])
    cases = run.table("predictions", filters=[("model", "==", model)]).merge(kept).merge(run.table("images"))
    cases = cases.sort_values("disease_score", ascending=False)
    cases = cases.iloc[np.linspace(0, len(cases) - 1, min(CASES, len(cases))).round().astype(int)]
    if cases.empty:
        return []
    chosen = [("image_id", "in", cases.image_id.tolist())]
    jpegs = run.table("previews", filters=chosen).set_index("image_id").jpeg
    masks, heatmaps = run.table("masks", filters=chosen), read_heatmaps(run, cases.image_id.tolist())
    shown = []
    for case in cases.replace({np.nan: None}).to_dict("records"):
        circle = Circle(case["circle_x"], case["circle_y"], case["circle_radius"])
        geometry = Geometry.square((case["width"], case["height"]), circle, SIDE)
        preview = cv2.imdecode(np.frombuffer(jpegs[case["image_id"]], np.uint8), cv2.IMREAD_COLOR_RGB)
        pixels = cv2.resize(preview, geometry.size, interpolation=cv2.INTER_AREA)
        own = masks[(masks.image_id == case["image_id"]) & ~masks.region.isin(["lesions", "vessels"])]
        # Where both sources exist, the expert's comes last and is the one drawn.
        rows = own.sort_values("mask_source", ascending=False).to_dict("records")
        planes = {row["region"]: geometry.coverage(*read_mask(row)) > 0.2 for row in rows}
        pictures = {"Photograph": pixels, "Regions": outline_regions(pixels, planes)}
        for (image_id, owner, method), (values, extent) in heatmaps.items():
            if (image_id, owner) == (case["image_id"], model):
                heat = geometry.plane(np.nan_to_num(values).clip(0), extent)
                pictures[METHODS[method].title] = heat_overlay(pixels, heat)
        shown.append(
            case | {"regions": list(planes), "pictures": {k: picture_uri(v) for k, v in pictures.items()}}
        )
    return shown
