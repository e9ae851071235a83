"""One photograph's regions, and everything that is measured on a map of it."""

import hashlib
from itertools import combinations
from typing import Any

import cv2
import numpy as np

from fundus_audit.audit.controls import model_free_controls
from fundus_audit.audit.settings import AuditSettings, Circumstances
from fundus_audit.regions.masks import Region, gather_regions, regions_to_predict
from fundus_audit.regions.predicted import MaskPredictor
from fundus_audit.runs.decoding import Decoded
from fundus_audit.runs.heatmaps import heatmap_row
from fundus_audit.runs.masks import mask_row
from fundus_audit.runs.tables import Rows
from fundus_audit.scoring.clinical import DEFINING, supported_grade
from fundus_audit.scoring.lesions import Lesions
from fundus_audit.scoring.measures import top_share
from fundus_audit.scoring.scorer import Footprint, Scorer, Weighed
from fundus_models.imaging.placed import PlacedMap

_COARSE = 32 * 32  # cells; at 4 kB each, such maps can be kept for every photograph
_AGREEMENT_REGIONS = ("lesions", "OD", "vessels", "other")


def photograph_random(seed: int, image_id: str, purpose: int = 0) -> np.random.Generator:
    """The same draws for a photograph, whichever worker has it and in whatever order."""
    return np.random.default_rng([seed, purpose, *hashlib.blake2b(image_id.encode(), digest_size=8).digest()])


class Examination:
    """Adds its rows to `rows` as maps are given to it."""

    def __init__(
        self,
        decoded: Decoded,
        predictor: MaskPredictor,
        cohort: Circumstances,
        settings: AuditSettings,
        rows: Rows,
    ) -> None:
        assert decoded.photograph
        self.photograph, self.assignment = decoded.photograph, decoded.assignment
        self.image_id, self.seed, self._rows = decoded.record.image_id, settings.seed, rows
        self.checked = settings.checks and decoded.assignment.sampled
        self.geometry = geometry = self.photograph.geometry(settings.score_size)
        predict_all = settings.predict == "all"
        wanted = regions_to_predict(list(decoded.stored) or predictor.regions, decoded.expert, predict_all)
        masks = decoded.stored or predictor(self.photograph, wanted)
        predicted = {region: geometry.coverage(*masks[region]) for region in wanted}
        dust = cohort.dust.get(self.photograph.source_size)
        derived = {"dust": None if dust is None else geometry.coverage(dust)} if cohort.dust else {}
        self.regions = gather_regions(
            geometry, decoded.expert, predicted, cohort.annotated, predict_all, derived
        )
        self.scorer = Scorer(geometry, self.regions, self.random())
        self.lesions: dict[str, Lesions] = {
            region.source: Lesions(self.scorer, footprint)
            for region, footprint in self.scorer.footprints.items()
            if region.name == "lesions" and isinstance(footprint, Footprint)
        }
        self._planes = {"expert": decoded.expert, "predicted": predicted}
        macula = {**predicted, **decoded.expert}.get("MC")
        self._grades = {source: supported_grade(planes, macula) for source, planes in self._planes.items()}
        self._maps: dict[tuple[str, str], Weighed] = {}
        if self.assignment.keep_maps:
            self._keep_pictures()

    def random(self, purpose: int = 0) -> np.random.Generator:
        return photograph_random(self.seed, self.image_id, purpose)

    def add(self, table: str, rows: Any, **shared: Any) -> None:
        self._rows.add(table, rows, image_id=self.image_id, **shared)

    def add_map(
        self, model: str, method: str, placed: PlacedMap, target: str, gap: float | None = None
    ) -> None:
        key = {"model": model, "method": method}
        self._maps[model, method] = weighed = self.scorer.weigh(placed, top_share(method))
        self.add("scores", self.scorer.score(weighed), **key, completeness_gap=gap)
        for source, lesions in self.lesions.items():
            self.add("lesion_sizes", lesions.by_size(weighed), **key, mask_source=source)
        for source, grade in self._grades.items():
            if grade is not None:
                row = {"mask_source": source, "supported_grade": grade} | self._defining(
                    weighed, source, grade
                )
                self.add("clinical", [row], **key)
        if self.assignment.keep_maps or placed.values.size <= _COARSE:
            self.add("heatmaps", [heatmap_row(placed)], **key, target=target)

    def add_control(
        self, control: str, placed: PlacedMap, model: str | None = None, method: str = ""
    ) -> None:
        scores = self.scorer.score(self.scorer.weigh(placed, top_share(method)))
        self.add("controls", scores, control=control, model=model, method=method or None)

    def finish(self) -> None:
        """Add the rows that need every map, or none."""
        if self.checked:
            for control, placed in model_free_controls(self.photograph, self.geometry).items():
                self.add_control(control, placed)
        for ((model, method), first), ((other, same), second) in combinations(self._maps.items(), 2):
            if (
                method == same
                and (a := first.highlighted) is not None
                and (b := second.highlighted) is not None
            ):
                places = {Region("retina", "derived"): slice(None)} | {
                    region: footprint.pixels[footprint.coverage >= min(0.5, footprint.coverage.max())]
                    for region, footprint in self.scorer.footprints.items()
                    if region.name in _AGREEMENT_REGIONS and isinstance(footprint, Footprint)
                }
                rows = [
                    {"region": region.name, "mask_source": region.source} | _overlap(a[where], b[where])
                    for region, where in places.items()
                ]
                self.add("agreement", rows, model=model, other_model=other, method=method)

    def _defining(self, weighed: Weighed, source: str, grade: int) -> dict[str, float]:
        """The map's share on the lesions that define `grade`."""
        if not (grade and weighed.ranking):
            return {}
        planes = [self._planes[source][name] for name in DEFINING[grade] if name in self._planes[source]]
        coverage = np.minimum(sum(planes), 1)[self.scorer.retina]
        if not coverage.any():
            return {}
        return {"attribution_share": weighed.shares @ coverage, "attribution_share_chance": coverage.mean()}

    def _keep_pictures(self) -> None:
        jpeg = cv2.imencode(".jpg", self.geometry.image(self.photograph.pixels)[..., ::-1])[1].tobytes()
        self.add("previews", [{"jpeg": jpeg}])
        for (region, source), plane in self.regions.items():
            if plane is not None:
                self.add(
                    "masks",
                    [mask_row(PlacedMap(plane, self.geometry.crop))],
                    region=region,
                    mask_source=source,
                )


def _overlap(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """The IoU of two boolean maps, and what it would be for independent ones of the same areas."""
    a, b, both = first.mean(), second.mean(), (first & second).mean()
    return {"iou": both / (a + b - both), "iou_chance": a * b / (a + b - a * b)} if a or b else {}
