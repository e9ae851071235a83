"""An audit's first trip through the stages: predict, make masks and heatmaps, and score the maps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from fundus_audit.audit.analyses import agreement, attribution, boxes, clinical, convergence, lesion_sizes
from fundus_audit.audit.imported import ImportedMaps
from fundus_audit.audit.options import AuditSettings
from fundus_audit.engine.assignment import Assignment
from fundus_audit.engine.models import ModelSpecs
from fundus_audit.engine.predictions import PREDICTIONS, prediction_row
from fundus_audit.engine.requests import Answer, GraderRequest, Request
from fundus_audit.engine.stored_heatmaps import HEATMAPS, heatmap_row
from fundus_audit.engine.stored_masks import MASKS, mask_row
from fundus_audit.engine.tables import BYTES, Rows, Table
from fundus_audit.measures.coverage import Planes, Region, gather_regions, regions_to_predict
from fundus_audit.measures.displacement import photograph_random
from fundus_audit.measures.lesions import Lesions
from fundus_audit.measures.names import IMPORTED, top_share
from fundus_audit.measures.scorer import Scorer
from fundus_models.attribution.methods import METHODS
from fundus_models.attribution.quadrature import Sampling
from fundus_models.exchange import Effort, grader_input
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.placed import PlacedMap

PREVIEWS = Table("previews", 32, jpeg=BYTES)
TABLES = (
    *(PREDICTIONS, HEATMAPS, PREVIEWS, MASKS, attribution.TABLE, lesion_sizes.TABLE, clinical.TABLE),
    *(agreement.TABLE, boxes.BOXES, boxes.TABLE, convergence.TABLE),
)
_COARSE = 32 * 32  # cells; at 4 kB each, such maps can be kept for every photograph


class ForScoring(NamedTuple):
    assignment: Assignment
    geometry: Geometry
    """The scoring frame, which `expert` is in."""
    frames: Mapping[str, Geometry]
    """Each model's own."""
    expert: Planes = {}
    predicted: Mapping[str, PlacedMap] = {}
    """The masks that need no network: a filter's, or those that were stored."""
    imported: PlacedMap | None = None
    preview: bytes | None = None


@dataclass(frozen=True)
class Explaining:
    settings: AuditSettings
    specs: ModelSpecs
    imported: ImportedMaps | None
    annotated: Collection[str]
    """The regions that have an expert mask anywhere in the cohort."""
    dust: Mapping[tuple[int, int], np.ndarray]
    efforts: Mapping[str, Effort] = field(default_factory=dict)
    """By model. Outside a trial, a kept map gets the full effort instead."""
    samplings: Sequence[Sampling] = ()
    """Those to try on trial photographs."""

    def prepare(self, assignment: Assignment, file: PhotographFile) -> tuple[Request, ForScoring]:
        photograph, record = file.decoded_for(), assignment.record
        graders = {}
        for model, spec in self.specs.graders.items():
            methods = [
                m for m in self.settings.methods_for(spec) if assignment.sampled or not METHODS[m].costly
            ]
            effort = self.efforts.get(model, Effort())
            if assignment.kept and not effort.keep_steps:
                effort = Effort()
            graders[model] = GraderRequest(
                grader_input(spec.preprocessing, spec.presegmenter, file), tuple(methods), effort
            )
        geometry = photograph.geometry(self.settings.score_size)
        aside = ForScoring(
            assignment, geometry, {model: each.input.geometry for model, each in graders.items()}
        )
        if self.imported:
            aside = aside._replace(imported=self.imported.read(assignment.heatmap_file, photograph))
        elif not any(each.methods for each in graders.values()):
            return Request(record.image_id, graders), aside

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
        if assignment.kept:
            jpeg = cv2.imencode(".jpg", geometry.image(photograph.pixels)[..., ::-1])[1]
            aside = aside._replace(preview=jpeg.tobytes())
        return Request(record.image_id, graders, to_segment), aside._replace(
            expert=expert, predicted=predicted
        )

    def score(self, aside: ForScoring, answer: Answer, rows: Rows) -> None:
        maps = self._add_predictions(aside, answer, rows)
        if not maps:
            return
        geometry, masks = aside.geometry, {**aside.predicted, **answer.masks()}
        predicted = {region: geometry.coverage(*mask) for region, mask in masks.items()}
        regions = self._regions(aside, predicted)
        scorer = Scorer(geometry, regions, photograph_random(self.settings.seed, rows.image_id))
        lesions: dict[str, Lesions] = {
            region.source: Lesions(scorer, scorer.footprints[region])
            for region, plane in regions.items()
            if region.name == "lesions" and plane is not None
        }
        ranked = {key: scorer.rank(placed, top_share(key[1])) for key, (placed, _, _) in maps.items()}
        for (model, method), (placed, target, gap) in maps.items():
            key = {"model": model, "method": method}
            rows.add(attribution.TABLE, scorer.score(ranked[model, method]), **key, completeness_gap=gap)
            for source, blobs in lesions.items():
                sizes = lesion_sizes.rows(blobs, ranked[model, method])
                rows.add(lesion_sizes.TABLE, sizes, **key, mask_source=source)
            if aside.assignment.kept or placed.values.size <= _COARSE:
                rows.add(HEATMAPS, [heatmap_row(placed)], **key, target=target)
            if method == "evidence":
                boxes.add_rows(rows, model, placed.values, aside.frames[model], scorer, lesions)
        rows.add(clinical.TABLE, clinical.rows(aside.expert, predicted, scorer.retina, ranked))
        rows.add(agreement.TABLE, agreement.rows(scorer, ranked))
        marked = {
            region: PlacedMap(plane, geometry.crop) for region, plane in regions.items() if plane is not None
        }
        for model, (_, _, step_maps) in answer.explanations.items():
            if step_maps:
                tried = convergence.rows(step_maps, self.samplings, aside.frames[model], marked)
                rows.add(convergence.TABLE, tried, model=model)
        if aside.preview:
            rows.add(PREVIEWS, [{"jpeg": aside.preview}])
            for (region, source), placed in marked.items():
                rows.add(MASKS, [mask_row(placed)], region=region, mask_source=source)

    def _add_predictions(
        self, aside: ForScoring, answer: Answer, rows: Rows
    ) -> dict[tuple[str, str], tuple[PlacedMap, str, float | None]]:
        """Returns each map with its target and completeness gap, by model and method."""
        if self.imported and aside.imported:
            rows.add(PREDICTIONS, [{"model": self.imported.name}])
            return {(self.imported.name, IMPORTED): (aside.imported, "unknown", None)}
        maps = {}
        for model, spec in self.specs.graders.items():
            prediction, heatmaps, _ = answer.explanations[model]
            rows.add(
                PREDICTIONS, [prediction_row(spec.head, prediction, aside.assignment.record)], model=model
            )
            for method, heatmap in heatmaps.items():
                maps[model, method] = (
                    heatmap.placed(aside.frames[model]),
                    heatmap.target,
                    heatmap.completeness_gap,
                )
        return maps

    def _regions(self, aside: ForScoring, predicted: Planes) -> dict[Region, np.ndarray | None]:
        geometry, derived = aside.geometry, {}
        if self.dust:
            dust = self.dust.get(geometry.source_size)
            derived["dust"] = None if dust is None else geometry.coverage(dust)
        predict_all = self.settings.predict == "all"
        return gather_regions(geometry, aside.expert, predicted, self.annotated, predict_all, derived)
