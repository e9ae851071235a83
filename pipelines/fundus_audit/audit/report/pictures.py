"""Pictures of single photographs, drawn from what the run stored rather than from the originals."""

from collections.abc import Sequence
from math import ceil

import cv2
import numpy as np
import pandas as pd

from fundus_audit.audit.cases.picturing import CASE_HEATMAPS, CASE_MASKS, CASE_PREVIEWS
from fundus_audit.audit.explaining import PREVIEWS
from fundus_audit.audit.masking import FURTHER_MASKS
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.stored_heatmaps import read_heatmaps
from fundus_audit.engine.stored_masks import MASKS, read_coverage
from fundus_audit.engine.tables import Table, frame_of
from fundus_audit.measures.coverage import Region
from fundus_audit.measures.names import method_title
from fundus_audit.pages.contact_sheet import outline_regions
from fundus_audit.pages.overlay import heat_overlay
from fundus_models.errors import InputError
from fundus_models.imaging.geometry import Box, Geometry
from fundus_models.regions import LESIONS

SIDE, PATCH = 400, 72
WIDESPREAD = ("vessels", "rim")  # Outlined, these would hide the rest.
_NO_OUTLINE = ("lesions", "other", "outside")


def pictured_ids(run: RunFolder) -> list[str]:
    stored = [table.name for table in (PREVIEWS, CASE_PREVIEWS) if run.has(table.name)]
    return [image_id for name in stored for image_id in run.table(name, columns=["image_id"]).image_id]


class Pictures:
    """Each picture is of the square around the retina, `side` pixels across."""

    def __init__(self, run: RunFolder, image_ids: Sequence[str]) -> None:
        def rows(*tables: Table) -> pd.DataFrame:
            return pd.concat([run.rows_of(table.name, image_ids) for table in tables if run.has(table.name)])

        models = run.settings["models"]
        self.suffixes = {model: f", {model}" if len(models) > 1 else "" for model in models}
        self.images = run.rows_of("images", image_ids).set_index("image_id")
        self.jpegs = rows(PREVIEWS, CASE_PREVIEWS).set_index("image_id").jpeg.to_dict()
        masks = rows(MASKS, CASE_MASKS, FURTHER_MASKS).drop_duplicates(["image_id", "region", "mask_source"])
        self.masks = masks[~masks.region.isin(_NO_OUTLINE)].to_dict("records")
        self.boxes = run.rows_of("boxes", image_ids).sort_values("rank")
        self.heatmaps = read_heatmaps(run, image_ids)
        if run.has(CASE_HEATMAPS.name):
            self.heatmaps = read_heatmaps(run, image_ids, CASE_HEATMAPS) | self.heatmaps

    def photograph(self, image_id: str) -> np.ndarray:
        """uint8 RGB, as large as it was stored."""
        if image_id not in self.jpegs:
            raise InputError(f"No picture of {image_id!r} was kept. Check the id, and raise keep_maps.")
        return cv2.imdecode(np.frombuffer(self.jpegs[image_id], np.uint8), cv2.IMREAD_COLOR_RGB)

    def regions(self, image_id: str, side: int) -> dict[Region, np.ndarray]:
        """Boolean planes, of the regions that are present."""
        frame = self._frame(image_id, side)
        planes = {
            Region(row["region"], row["mask_source"]): frame.plane(*read_coverage(row)) > 0.15
            for row in self.masks
            if row["image_id"] == image_id
        }
        return {region: plane for region, plane in planes.items() if plane.any()}

    def heat(self, image_id: str, side: int) -> dict[str, np.ndarray]:
        """Each map's positive part, by its title."""
        frame = self._frame(image_id, side)
        return {
            method_title(method) + self.suffixes[model]: frame.plane(np.nan_to_num(values).clip(0), extent)
            for (owner, model, method), (values, extent) in self.heatmaps.items()
            if owner == image_id
        }

    def corners(self, image_id: str, side: int) -> dict[str, np.ndarray]:
        """By model, its evidence boxes from the strongest down, as (boxes, 2, 2)."""
        frame, own = self._frame(image_id, side), self.boxes[self.boxes.image_id == image_id]
        return {
            model: frame.from_source(boxes[list(Box._fields)].to_numpy().reshape(-1, 2, 2))
            for model, boxes in own.groupby("model")
        }

    def outlined(self, image_id: str) -> dict[str, np.ndarray]:
        """The planes that `views` draws. Where both sources exist, the expert's comes last and stands."""
        regions = sorted(self.regions(image_id, SIDE).items(), key=lambda item: item[0].source, reverse=True)
        return {region.name: plane for region, plane in regions if region.name not in WIDESPREAD}

    def views(self, image_id: str) -> dict[str, np.ndarray]:
        """uint8 RGB pictures by title: the photograph, its regions, and every model's maps and boxes."""
        pixels = cv2.resize(self.photograph(image_id), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        planes = self.outlined(image_id)
        pictures = {"Photograph": pixels, "Regions": outline_regions(pixels, planes)}
        lesions = {region: plane for region, plane in planes.items() if region in LESIONS}
        for title, heat in self.heat(image_id, SIDE).items():
            pictures[title] = outline_regions(heat_overlay(pixels, heat), lesions, "white")
        for model, boxes in self.corners(image_id, SIDE).items():
            drawn = pictures["Boxes" + self.suffixes[model]] = pixels.copy()
            for corners in boxes:
                cv2.rectangle(drawn, *corners.round().astype(int).tolist(), (255, 255, 255))
        return pictures

    def patches(self, image_id: str) -> dict[str, np.ndarray]:
        """By model: what a BagNet's boxes hold, enlarged, in rows of six."""
        preview, sheets = self.photograph(image_id), {}
        for model, boxes in self.corners(image_id, len(preview)).items():
            sheet = sheets[model] = np.full((ceil(len(boxes) / 6) * PATCH, 6 * PATCH, 3), 255, np.uint8)
            for place, corners in enumerate(boxes):
                size = np.ptp(corners, axis=0).round().astype(int).clip(1).tolist()
                patch = cv2.getRectSubPix(preview, size, (corners.mean(axis=0) - 0.5).tolist())
                top, left = (PATCH * step for step in divmod(place, 6))
                sheet[top : top + PATCH - 2, left : left + PATCH - 2] = cv2.resize(
                    patch, (PATCH - 2,) * 2, interpolation=cv2.INTER_CUBIC
                )
        return sheets

    def _frame(self, image_id: str, side: int) -> Geometry:
        return frame_of(self.images.loc[image_id], side)
