"""Explain and score a batch of photographs. The Ray actors and the Python API both call this."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from fundus_audit.audit.boxes import add_boxes
from fundus_audit.audit.curves import SHARES, curves
from fundus_audit.audit.examination import Examination
from fundus_audit.audit.interventions import CONTROL_COUNT, MARGINS, intervene
from fundus_audit.audit.settings import AuditSettings, Circumstances
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.regions.predicted import MaskPredictor
from fundus_audit.runs.decoding import Decoded
from fundus_audit.runs.tables import Rows, Tables
from fundus_models.attribution.batch import blurred
from fundus_models.attribution.explainer import PROBE_PHOTOGRAPH, Explainer, Explanation
from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.settings import METHODS
from fundus_models.grader import Grader
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import load_photograph
from fundus_models.imaging.placed import PlacedMap
from fundus_models.networks import heads
from fundus_models.networks.randomised import randomised
from fundus_models.specs import Head

_SCORING_SECONDS = 0.02  # for each map, and as much again for each decode


class Auditor:
    def __init__(
        self,
        graders: Mapping[str, Grader],
        predictor: MaskPredictor,
        cohort: Circumstances,
        settings: AuditSettings,
    ) -> None:
        self.explainers = {name: _explainer(grader, settings) for name, grader in graders.items()}
        self.predictor, self.cohort, self.settings = predictor, cohort, settings

    def __call__(self, batch: Sequence[Decoded]) -> Tables:
        rows = Rows()
        rows.add("images", [decoded.row() for decoded in batch])
        usable = [decoded for decoded in batch if decoded.photograph]
        for sampled, alike in groupby(usable, lambda decoded: decoded.assignment.sampled):
            group = list(alike)
            explained = {model: self._explain(model, group, sampled) for model in self.explainers}
            for position, decoded in enumerate(group):
                self._score(decoded, {model: each[position] for model, each in explained.items()}, rows)
        return rows.tables()

    def pace(self) -> tuple[float, float]:
        """Roughly the seconds that any photograph takes here, and the extra for a sampled one."""
        photograph = load_photograph(str(PROBE_PHOTOGRAPH))
        started = time.perf_counter()
        self.predictor(photograph, [r for r in self.predictor.regions if r not in self.cohort.annotated])
        every, extra = time.perf_counter() - started + _SCORING_SECONDS, 0.0
        for explainer in self.explainers.values():
            frames = np.repeat(
                explainer.grader.frame(photograph)[None], min(explainer.passes.batch_size, 16), 0
            )
            explainer.outputs(frames).cpu()
            started = time.perf_counter()
            explainer.outputs(frames).cpu()
            one_pass = (time.perf_counter() - started) / len(frames)
            every += one_pass
            for method in map(METHODS.__getitem__, explainer.settings.methods):
                seconds = 1.2 * one_pass * method.passes(self.settings) + _SCORING_SECONDS
                checks = seconds + 4 * len(SHARES) * one_pass if self.settings.checks else 0
                every, extra = every + seconds * (not method.costly), extra + seconds * method.costly + checks
            extra += self.settings.checks * len(MARGINS) * (CONTROL_COUNT + 1) * (one_pass + _SCORING_SECONDS)
        return every, extra

    def _explain(
        self, model: str, group: Sequence[Decoded], sampled: bool
    ) -> list[tuple[np.ndarray, Explanation]]:
        explainer = self.explainers[model]
        methods = [name for name in explainer.settings.methods if sampled or not METHODS[name].costly]
        frames = np.stack([explainer.grader.frame(d.photograph) for d in group if d.photograph])
        explanations = explainer.explain(frames, [decoded.record.image_id for decoded in group], methods)
        return list(zip(frames, explanations, strict=True))

    def _score(
        self, decoded: Decoded, explained: Mapping[str, tuple[np.ndarray, Explanation]], rows: Rows
    ) -> None:
        for model, (_, explanation) in explained.items():
            prediction = _prediction(
                self.explainers[model].grader.spec.head, explanation.outputs, decoded.record
            )
            rows.add("predictions", [prediction], image_id=decoded.record.image_id, model=model)
        if not any(explanation.heatmaps for _, explanation in explained.values()):
            return
        examination = Examination(decoded, self.predictor, self.cohort, self.settings, rows)
        for model, (frame, explanation) in explained.items():
            geometry = self.explainers[model].grader.spec.preprocessing.geometry(examination.photograph)
            for method, heatmap in explanation.heatmaps.items():
                examination.add_map(
                    model, method, _placed(heatmap, geometry), heatmap.target, heatmap.completeness_gap
                )
                if method == "evidence":
                    add_boxes(examination, model, heatmap.values, geometry)
            if examination.checked and np.isfinite(explanation.outputs).all():
                self._check(examination, model, frame, geometry, explanation)
        examination.finish()

    def _check(
        self,
        examination: Examination,
        model: str,
        frame: np.ndarray,
        geometry: Geometry,
        explanation: Explanation,
    ) -> None:
        explainer = self.explainers[model]
        head = explainer.grader.spec.head
        predicted = heads.predicted_class(head, torch.from_numpy(explanation.outputs)[None])

        def scores(frames: np.ndarray, target: str = "disease") -> np.ndarray:
            outputs = explainer.outputs(frames).cpu()
            if target == "disease":
                return heads.disease_score(head, outputs).double().numpy()
            return heads.class_score(head, outputs, predicted.expand(len(outputs))).double().numpy()

        extent = examination.geometry.crop
        changes = intervene(frame, geometry, examination.regions, extent, scores, examination.random(1))
        examination.add("interventions", changes, model=model)
        (shuffled,) = self._randomised[model].explain(frame[None], [examination.image_id])
        fill, retina, targets = (
            blurred(frame),
            geometry.retina(),
            partial(scores, target=self.settings.target),
        )
        for method, heatmap in explanation.heatmaps.items():
            examination.add_control(
                "random_weights", _placed(shuffled.heatmaps[method], geometry), model, method
            )
            if heatmap.values.max() > 0:
                heat = geometry.plane(*_placed(heatmap, geometry))
                row = curves(frame, fill, heat, retina, targets, examination.random(2))
                examination.add("curves", [row], model=model, method=method)

    @cached_property
    def _randomised(self) -> dict[str, Explainer]:
        photograph, explainers = load_photograph(str(PROBE_PHOTOGRAPH)), {}
        for model, explainer in self.explainers.items():
            grader = explainer.grader
            network = randomised(
                grader.network, grader.inputs(grader.frame(photograph)[None]), self.settings.seed
            )
            explainers[model] = Explainer(replace(grader, network=network), explainer.settings)
        return explainers


def _explainer(grader: Grader, settings: AuditSettings) -> Explainer:
    """Among several models, only the BagNets are asked for their evidence."""
    methods = [m for m in settings.methods if m != "evidence" or grader.spec.network.kind == "bagnet"]
    return Explainer(grader, settings.model_copy(update={"methods": tuple(methods)}))


def _placed(heatmap: Heatmap, geometry: Geometry) -> PlacedMap:
    return PlacedMap(heatmap.values, geometry.box_to_source(heatmap.extent))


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
