"""Explain and score a batch of photographs. The Ray actors and the Python API both call this."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import cv2
import numpy as np
import torch

from fundus_audit.audit.settings import AuditSettings
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.regions.masks import gather_regions, regions_to_predict
from fundus_audit.regions.predicted import MaskPredictor
from fundus_audit.runs.decoding import Decoded
from fundus_audit.runs.heatmaps import heatmap_row
from fundus_audit.runs.masks import mask_row
from fundus_audit.runs.tables import Rows, Tables
from fundus_audit.scoring.scorer import Scorer
from fundus_models.attribution.explainer import Explainer
from fundus_models.attribution.settings import METHODS
from fundus_models.bundle import ModelBundle
from fundus_models.grader import Grader
from fundus_models.imaging.photograph import Photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.networks import heads
from fundus_models.networks.inputs import best_device
from fundus_models.specs import Head

_COARSE = 32 * 32  # cells; at 4 kB each, such maps can be kept for every photograph


class Auditor:
    """`annotated` names the regions that have an expert mask anywhere in the cohort."""

    def __init__(
        self,
        graders: Mapping[str, Grader],
        predictor: MaskPredictor,
        annotated: Collection[str],
        settings: AuditSettings,
    ) -> None:
        self.explainers = {name: Explainer(grader, settings) for name, grader in graders.items()}
        self.predictor, self.annotated, self.settings = predictor, annotated, settings

    @classmethod
    def load(
        cls,
        graders: Mapping[str, ModelBundle],
        segmenters: Sequence[ModelBundle],
        annotated: Collection[str],
        settings: AuditSettings,
    ) -> Self:
        loaded = {name: Grader.load(bundle, best_device()) for name, bundle in graders.items()}
        return cls(loaded, MaskPredictor(segmenters), annotated, settings)

    def __call__(self, batch: Sequence[Decoded]) -> Tables:
        rows = Rows()
        rows.add("images", [decoded.row() for decoded in batch])
        for decoded in batch:
            if decoded.photograph:
                self._audit(decoded, decoded.photograph, rows)
        return rows.tables()

    def _audit(self, decoded: Decoded, photograph: Photograph, rows: Rows) -> None:
        assignment, image_id = decoded.assignment, decoded.record.image_id
        methods = [
            name for name in self.settings.methods if assignment.costly_methods or not METHODS[name].costly
        ]
        scorer = self._scorer(decoded, photograph, rows) if methods else None
        for model, explainer in self.explainers.items():
            grader = explainer.grader
            (explanation,) = explainer.explain(grader.frame(photograph)[None], [image_id], methods)
            prediction = _prediction(grader.spec.head, explanation.outputs, decoded.record)
            rows.add("predictions", [prediction], image_id=image_id, model=model)
            geometry = grader.spec.preprocessing.geometry(photograph)
            for method, heatmap in explanation.heatmaps.items():
                assert scorer
                placed = PlacedMap(heatmap.values, geometry.box_to_source(heatmap.extent))
                key = {"image_id": image_id, "model": model, "method": method}
                scores = scorer.score(placed, METHODS[method].top_share)
                rows.add("scores", scores, **key, completeness_gap=heatmap.completeness_gap)
                if assignment.keep_maps or placed.values.size <= _COARSE:
                    rows.add("heatmaps", [heatmap_row(placed)], **key, target=heatmap.target)

    def _scorer(self, decoded: Decoded, photograph: Photograph, rows: Rows) -> Scorer:
        image_id, predict_all = decoded.record.image_id, self.settings.predict == "all"
        geometry = photograph.geometry(self.settings.score_size)
        wanted = regions_to_predict(
            list(decoded.stored) or self.predictor.regions, decoded.expert, predict_all
        )
        masks = decoded.stored or self.predictor(photograph, wanted)
        predicted = {region: geometry.coverage(*masks[region]) for region in wanted}
        regions = gather_regions(geometry, decoded.expert, predicted, self.annotated, predict_all)
        if decoded.assignment.keep_maps:
            jpeg = cv2.imencode(".jpg", geometry.image(photograph.pixels)[..., ::-1])[1].tobytes()
            rows.add("previews", [{"image_id": image_id, "jpeg": jpeg}])
            for (region, source), plane in regions.items():
                if plane is not None and source != "derived":
                    shown = mask_row(PlacedMap(plane > 0.25, geometry.crop))
                    rows.add("masks", [shown], image_id=image_id, region=region, mask_source=source)
        identity = hashlib.blake2b(image_id.encode(), digest_size=8).digest()
        return Scorer(geometry, regions, np.random.default_rng([self.settings.seed, *identity]))


def _prediction(head: Head, raw: np.ndarray, record: ImageRecord) -> dict[str, Any]:
    if not np.isfinite(raw).all():
        return {}
    outputs = torch.from_numpy(raw)[None]
    probabilities = heads.probabilities(head, outputs)[0].tolist()
    predicted, truth = int(heads.predicted_class(head, outputs)), head.truth(record.grade, record.labels)
    row = {
        "predicted": predicted,
        "predicted_label": head.classes[predicted],
        "confidence": probabilities[predicted],
        "probabilities": probabilities,
        "outputs": raw.tolist(),
        "disease_score": float(heads.disease_score(head, outputs)),
    }
    if isinstance(truth, tuple):
        return row | {"correct": bool(truth[predicted])}
    return row if truth is None else row | {"truth": truth, "correct": truth == predicted}
