"""Gather a photograph's regions: its experts' masks, and predictions for those that they left out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fundus_audit.audit.options import AuditSettings
from fundus_audit.engine.assignment import Assignment
from fundus_audit.engine.models import ModelSpecs
from fundus_audit.engine.requests import Answer, Request
from fundus_audit.engine.stored_masks import MASKS, mask_row
from fundus_audit.engine.tables import IMAGES, Rows, Table
from fundus_audit.measures.coverage import Planes, Region, gather_regions, regions_to_predict
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.placed import PlacedMap

# For photographs that are checked though the first trip did not keep their masks.
MASKED = Table("masked", **IMAGES.columns)
FURTHER_MASKS = Table("further_masks", MASKS.row_group, **MASKS.columns)


class KnownMasks(NamedTuple):
    """Those that need no network."""

    geometry: Geometry
    """The scoring frame, which `expert` is in."""
    expert: Planes
    predicted: Mapping[str, PlacedMap]
    """A filter's, or those that were stored."""


@dataclass(frozen=True)
class Masking:
    """A part of the first trip through the stages, and by itself a trip that fills FURTHER_MASKS."""

    settings: AuditSettings
    specs: ModelSpecs
    annotated: Collection[str]
    """The regions that have an expert mask anywhere in the cohort."""
    dust: Mapping[tuple[int, int], np.ndarray]

    def prepare(self, assignment: Assignment, file: PhotographFile) -> tuple[Request, KnownMasks]:
        photograph, record = file.decoded_for(), assignment.record
        geometry = photograph.geometry(self.settings.score_size)
        expert = {
            region: geometry.coverage(mask.read(photograph.source_size, photograph.circle))
            for region, mask in record.masks.items()
        }
        stored = assignment.stored_masks.read() if assignment.stored_masks else {}
        wanted = regions_to_predict(
            list(stored) or self.specs.regions, expert, self.settings.predict == "all"
        )
        to_segment, predicted = self.specs.prepare_masks(file, [] if stored else wanted)
        predicted |= {region: mask for region, mask in stored.items() if region in wanted}
        return Request(record.image_id, to_segment=to_segment), KnownMasks(geometry, expert, predicted)

    def score(self, known: KnownMasks, answer: Answer, rows: Rows) -> None:
        add_masks(rows, FURTHER_MASKS, self.regions(known, self.predicted(known, answer)), known.geometry)

    def predicted(self, known: KnownMasks, answer: Answer) -> Planes:
        masks = {**known.predicted, **answer.masks()}
        return {region: known.geometry.coverage(*mask) for region, mask in masks.items()}

    def regions(self, known: KnownMasks, predicted: Planes) -> dict[Region, np.ndarray | None]:
        geometry, derived = known.geometry, {}
        if self.dust:
            dust = self.dust.get(geometry.source_size)
            derived["dust"] = None if dust is None else geometry.coverage(dust)
        predict_all = self.settings.predict == "all"
        return gather_regions(geometry, known.expert, predicted, self.annotated, predict_all, derived)


def add_masks(rows: Rows, table: Table, regions: Mapping[Region, np.ndarray | None], frame: Geometry) -> None:
    for (region, source), plane in regions.items():
        if plane is not None:
            rows.add(table, [mask_row(PlacedMap(plane, frame.crop))], region=region, mask_source=source)
