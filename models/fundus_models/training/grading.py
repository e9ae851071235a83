"""What the training loop needs to know about a grader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch import nn

from fundus_models.networks import heads
from fundus_models.networks.graders import build_grader, new_layers
from fundus_models.networks.inputs import as_images, normalise
from fundus_models.training.cut_points import confusion_matrix, fit_cut_points, quadratic_kappa
from fundus_models.training.examples import Draw, Example, Views
from fundus_models.training.losses import grading_loss
from fundus_models.training.settings import GraderTraining


@dataclass(frozen=True)
class GradingTask:
    settings: GraderTraining
    training: Sequence[Example]
    validation: Sequence[Example]

    def build(self, pretrained: bool | str) -> nn.Module:
        return build_grader(self.settings.network, self.settings.head.outputs, pretrained)

    def new_layers(self, network: nn.Module) -> list[nn.Module]:
        return new_layers(network)

    def views(self, random: np.random.Generator) -> Views:
        chosen = np.arange(len(self.training))
        if count := self.settings.per_class:
            truth = np.array([example.truth for example in self.training])
            chosen = np.concatenate(
                [np.resize(random.permutation(chosen[truth == label]), count) for label in np.unique(truth)]
            )
        size = self.settings.preprocessing.size
        centre = np.full(2, size / 2)
        draws = [
            Draw(self.training[i], centre, int(random.integers(2**62))) for i in random.permutation(chosen)
        ]
        return Views(draws, size, self.settings.augmentation, self.settings.preprocessing)

    def loss(self, network: nn.Module, batch: Sequence[torch.Tensor], device: torch.device) -> torch.Tensor:
        frames, truth = batch
        outputs = network(normalise(as_images(frames, device), self.settings.preprocessing))
        return grading_loss(
            self.settings.head, outputs.float(), truth.to(device), self.settings.label_smoothing
        )

    def observe(
        self, network: nn.Module, examples: Sequence[Example], device: torch.device
    ) -> list[tuple[np.ndarray, Any]]:
        """Each example's raw outputs, and its truth."""
        seen = []
        step = self.settings.schedule.batch_size if device.type == "cuda" else 1
        for start in range(0, len(examples), step):
            batch = examples[start : start + step]
            images = as_images(np.stack([np.load(example.path) for example in batch]), device)
            outputs = network(normalise(images, self.settings.preprocessing)).cpu().numpy()
            seen += [(row, example.truth) for row, example in zip(outputs, batch, strict=True)]
        return seen

    def measure(self, observations: list) -> dict[str, float]:
        head = self.settings.head
        raw, truth = map(np.array, zip(*observations, strict=True))
        outputs = torch.from_numpy(raw)
        probabilities = heads.probabilities(head, outputs).numpy()
        measures = {"loss": grading_loss(head, outputs, torch.from_numpy(truth)).item()}
        if head.kind == "multilabel":
            flags, predicted = truth, probabilities > 0.5
        else:
            flags, predicted = np.eye(len(head.classes))[truth], heads.predicted_class(head, outputs).numpy()
            measures["qwk"] = float(quadratic_kappa(confusion_matrix(truth, predicted, len(head.classes))))
        varied = np.flatnonzero(np.ptp(flags, axis=0))
        areas = [roc_auc_score(flags[:, label], probabilities[:, label]) for label in varied]
        measures |= {
            "accuracy": float(np.mean(predicted == truth)),
            "macro_f1": float(f1_score(truth, predicted, average="macro", zero_division=0)),
            "auc": float(np.mean(areas)) if areas else np.nan,
        }
        monitor = self.settings.monitor
        return measures | {"score": -measures[monitor] if monitor == "loss" else measures[monitor]}

    def calibrate(self, observations: list) -> dict[str, Any]:
        """The fields of the head that are fitted on validation data."""
        if not self.settings.fit_cut_points:
            return {}
        head = self.settings.head
        outputs, truth = map(np.array, zip(*observations, strict=True))
        return {"cut_points": fit_cut_points(outputs[:, 0], truth, np.array(heads.cut_points(head)))}
