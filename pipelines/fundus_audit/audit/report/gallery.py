"""Pictures of single photographs, drawn from what the run kept rather than from the originals."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import cv2
import numpy as np
import pandas as pd

from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.stored_heatmaps import read_heatmaps
from fundus_audit.engine.stored_masks import read_coverage
from fundus_audit.engine.tables import frame_of
from fundus_audit.measures.names import method_title
from fundus_audit.pages.contact_sheet import outline_regions
from fundus_audit.pages.overlay import heat_overlay
from fundus_audit.pages.shell import picture_uri
from fundus_models.errors import InputError
from fundus_models.imaging.geometry import Box

SIDE, PATCH = 400, 72
EACH = 3  # cases of each kind
MOST_PICTURES = 160  # of at most about 80 kB, which keeps any report under 20 MB
_NOT_OUTLINED = ("lesions", "vessels", "rim", "other")


class Pictures:
    def __init__(self, run: RunFolder, image_ids: Sequence[str]) -> None:
        chosen = [("image_id", "in", list(image_ids))]
        models = run.settings["models"]
        self.suffixes = {model: f", {model}" if len(models) > 1 else "" for model in models}
        self.images = run.table("images", filters=chosen).set_index("image_id")
        self.jpegs = run.table("previews", filters=chosen).set_index("image_id").jpeg
        self.masks, self.boxes = run.table("masks", filters=chosen), run.table("boxes", filters=chosen)
        self.heatmaps = read_heatmaps(run, image_ids)

    def views(self, image_id: str) -> dict[str, np.ndarray]:
        """uint8 RGB pictures by title: the photograph, its regions, and every model's maps and boxes."""
        if image_id not in self.jpegs:
            raise InputError(f"No picture of {image_id!r} was kept. Check the id, and raise keep_maps.")
        geometry = frame_of(self.images.loc[image_id], SIDE)
        pixels = cv2.resize(self._preview(image_id), geometry.size, interpolation=cv2.INTER_AREA)
        own = self.masks[(self.masks.image_id == image_id) & ~self.masks.region.isin(_NOT_OUTLINED)]
        # Where both sources exist, the expert's comes last and is the one drawn.
        rows = own.sort_values("mask_source", ascending=False).to_dict("records")
        planes = {row["region"]: geometry.plane(*read_coverage(row)) > 0.15 for row in rows}
        pictures = {"Photograph": pixels, "Regions": outline_regions(pixels, planes)}
        for (owner, model, method), (values, extent) in self.heatmaps.items():
            if owner == image_id:
                heat = geometry.plane(np.nan_to_num(values).clip(0), extent)
                pictures[method_title(method) + self.suffixes[model]] = heat_overlay(pixels, heat)
        for model, boxes in self.boxes[self.boxes.image_id == image_id].groupby("model"):
            drawn = pictures["Boxes" + self.suffixes[model]] = pixels.copy()
            for corners in geometry.from_source(boxes[list(Box._fields)].to_numpy().reshape(-1, 2, 2)):
                cv2.rectangle(drawn, *corners.round().astype(int).tolist(), (255, 255, 255))
        return pictures

    def patches(self, image_id: str, model: str) -> np.ndarray | None:
        """What a BagNet's boxes hold, enlarged, in rows of six from the strongest evidence down."""
        boxes = self.boxes[(self.boxes.image_id == image_id) & (self.boxes.model == model)].sort_values(
            "rank"
        )
        preview = self._preview(image_id)
        geometry = frame_of(self.images.loc[image_id], len(preview))
        sheet = np.full((ceil(len(boxes) / 6) * PATCH, 6 * PATCH, 3), 255, np.uint8)
        for place, corners in enumerate(
            geometry.from_source(boxes[list(Box._fields)].to_numpy().reshape(-1, 2, 2))
        ):
            size = np.ptp(corners, axis=0).round().astype(int).clip(1).tolist()
            patch = cv2.getRectSubPix(preview, size, (corners.mean(axis=0) - 0.5).tolist())
            top, left = (PATCH * step for step in divmod(place, 6))
            sheet[top : top + PATCH - 2, left : left + PATCH - 2] = cv2.resize(
                patch, (PATCH - 2,) * 2, interpolation=cv2.INTER_CUBIC
            )
        return sheet if len(boxes) else None

    def _preview(self, image_id: str) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(self.jpegs[image_id], np.uint8), cv2.IMREAD_COLOR_RGB)


def gallery(run: RunFolder) -> dict[str, Any] | None:
    """The kept photographs on which the first model's first map does best, typically and worst.

    They are ranked by its lift on lesions or, where no lesion is marked, by the disease score.
    """
    model = next(iter(run.settings["models"]))
    kept = run.table("previews", columns=["image_id"]).image_id.tolist()
    if not kept:
        return None
    own = [("model", "==", model), ("image_id", "in", kept)]
    cases = run.table("predictions", filters=own).set_index("image_id")
    scores = run.table("scores", filters=[*own, ("region", "==", "lesions"), ("status", "==", "ok")])
    kinds, method = ("Highest disease scores", "Typical", "Lowest disease scores"), None
    ranked = cases.disease_score.sort_values(ascending=False)
    if len(scores):
        method, kinds = scores.method.iloc[0], ("Best", "Typical", "Worst")
        scores = scores[scores.method == method].drop_duplicates("image_id").set_index("image_id")
        ranked = (scores.attribution_share / scores.attribution_share_chance).sort_values(ascending=False)
    views = 2 + len(run.settings["models"]) * (len(run.settings["methods"]) + 1)
    each = max(1, min(EACH, MOST_PICTURES // (3 * views), ceil(len(ranked) / 3)))
    starts = (0, (len(ranked) - each) // 2, len(ranked) - each)
    chosen = {
        kind: ranked.index[start : start + each].tolist() for kind, start in zip(kinds, starts, strict=True)
    }
    chosen = chosen if len(ranked) >= 3 * each else {"Every case": ranked.index.tolist()}
    pictures = Pictures(run, [image_id for group in chosen.values() for image_id in group])

    def case(image_id: str) -> dict[str, Any]:
        patches = pictures.patches(image_id, model)
        facts = {
            **cases.loc[image_id, ["predicted_label", "confidence"]],
            "grade": pictures.images.grade[image_id],
        }
        return {name: None if pd.isna(value) else value for name, value in facts.items()} | {
            "image_id": image_id,
            "lift": ranked[image_id] if method else None,
            "pictures": {title: picture_uri(pixels) for title, pixels in pictures.views(image_id).items()},
            "patches": None if patches is None else picture_uri(patches),
        }

    groups = {kind: list(map(case, group)) for kind, group in chosen.items()}
    views_shown = {title: None for group in groups.values() for each in group for title in each["pictures"]}
    regions = [region for region in pictures.masks.region.unique() if region not in (*_NOT_OUTLINED, "dust")]
    if any(len(spots) for spots in run.table("cameras").spots):
        regions.append("dust")
    return {
        "model": model,
        "method": method,
        "groups": groups,
        "views": list(views_shown),
        "regions": regions,
    }
