"""The infer stage of every job on photographs: batched networks, and nothing else."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice

import numpy as np

from fundus_audit.engine.requests import Answer, EditScores, Request
from fundus_models.attribution.explainer import Explainer
from fundus_models.attribution.methods import AttributionSettings
from fundus_models.bundle import ModelBundle
from fundus_models.exchange import Edit, GraderInput, Prediction
from fundus_models.grader import Grader, painted_frames
from fundus_models.networks import heads
from fundus_models.networks.randomised import randomised
from fundus_models.segmenter import Segmenter


class Networks:
    """Use one from one thread at a time."""

    def __init__(
        self,
        graders: Mapping[str, ModelBundle | Grader],
        segmenters: Sequence[ModelBundle],
        settings: AttributionSettings,
        device: str,
    ) -> None:
        self.device = device
        self.segmenters = [Segmenter.load(bundle, device).folded() for bundle in segmenters]
        self.explainers: dict[str, Explainer] = {}
        self._randomised: dict[str, Explainer] = {}
        for model, given in graders.items():
            grader = Grader.load(given, device) if isinstance(given, ModelBundle) else given
            grader.network.to(device)
            own = settings.model_copy(update={"methods": settings.methods_for(grader.spec)})
            self.explainers[model] = Explainer(grader, own)

    def __call__(self, requests: Sequence[Request]) -> list[Answer]:
        answers = [Answer(self.device, {}, {}, {}, {}) for _ in requests]
        probabilities = any(request.probabilities for request in requests)
        for number, segmenter in enumerate(self.segmenters):
            frames = [[each for each in r.to_segment if each.segmenter == number] for r in requests]
            for answer, regions in zip(answers, segmenter.predict(frames, probabilities), strict=True):
                answer.regions.update(regions)
        # Photographs that want the same of one model share its batches.
        alike = defaultdict(list)
        for request, answer in zip(requests, answers, strict=True):
            for model, asked in request.graders.items():
                wanted = model, asked.methods, asked.effort, asked.randomised, asked.input.frame.shape
                alike[wanted].append((request, answer))
        for (model, methods, effort, shuffled, _), group in alike.items():
            explainer = self._with_shuffled_weights(model) if shuffled else self.explainers[model]
            inputs = [request.graders[model].input for request, _ in group]
            painted = painted_frames(inputs, explainer.grader.presegmenter)
            explanations = explainer.explain(painted, [r.image_id for r, _ in group], methods, effort)
            for (request, answer), frame, explanation in zip(group, painted, explanations, strict=True):
                answer.explanations[model] = explanation
                if edits := request.graders[model].edits:
                    answer.edit_scores[model] = self._score_edits(model, frame, edits)
                if copies := request.graders[model].copies:
                    answer.copies[model] = self._grade(model, copies)
        return answers

    def _grade(self, model: str, copies: Sequence[GraderInput]) -> list[Prediction]:
        explainer, predictions = self.explainers[model], []
        for _, alike in groupby(copies, key=lambda copy: copy.frame.shape):
            while batch := list(islice(alike, explainer.passes.batches.size)):
                frames = painted_frames(batch, explainer.grader.presegmenter)
                predictions += heads.predictions(explainer.grader.spec.head, explainer.outputs(frames))
        return predictions

    def _score_edits(self, model: str, frame: np.ndarray, edits: Sequence[Edit]) -> EditScores:
        explainer = self.explainers[model]
        head = explainer.grader.spec.head
        outputs = explainer.outputs(np.stack([frame, *(edit.applied_to(frame) for edit in edits)])).cpu()
        predicted = heads.predicted_class(head, outputs[:1]).expand(len(outputs))
        scores = heads.disease_score(head, outputs), heads.class_score(head, outputs, predicted)
        return EditScores(*(each.double().numpy() for each in scores))

    def _with_shuffled_weights(self, model: str) -> Explainer:
        if model not in self._randomised:
            trained = self.explainers[model]
            grader, settings = trained.grader, trained.settings
            inputs = grader.inputs(grader.spec.preprocessing.example_frame()[None])
            network = randomised(grader.network, inputs, settings.seed)
            self._randomised[model] = Explainer(replace(grader, network=network), settings, like=trained)
        return self._randomised[model]
