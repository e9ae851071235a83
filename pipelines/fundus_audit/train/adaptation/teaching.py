"""Turn a graded photograph into a training example, with the segmenter's own marks where it has no masks."""

from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.train.frames import FrameWriter, Prepared, Request
from fundus_models.networks.tiles import predict_tiled
from fundus_models.regions import NOT_IN_HEALTHY_EYES
from fundus_models.specs import SegmenterPart
from fundus_models.training.examples import sample_marks

NEAR_MISS = 0.5  # of the threshold; in a healthy eye, patches are also placed on what was nearly marked


@dataclass(frozen=True)
class Teacher:
    network: nn.Module
    part: SegmenterPart
    writer: FrameWriter

    def __call__(self, record: ImageRecord) -> Prepared:
        """In a healthy eye, the example's `marks` are the false ones, and its lesion planes are empty."""
        (prepared,) = self.writer([Request(record, held_out=False)])
        if not (example := prepared.example):
            return prepared
        predicted = predict_tiled(self.network, self.part, np.load(example.path)[None])[0].cpu().numpy()
        planes = np.load(example.masks_path) if example.masks_path else np.zeros(predicted.shape, np.uint8)
        marks = dict(example.marks)
        for region, probability, plane in zip(self.part.regions, predicted, planes, strict=True):
            threshold = self.part.thresholds.get(region, 0.5)
            if region in example.marks:
                continue
            if _rules_out(record.grade, region):
                marks[region] = sample_marks(_coverage(probability >= NEAR_MISS * threshold))
            else:
                plane[:] = _coverage(probability >= threshold)
                marks[region] = sample_marks(plane)
        path = example.path.removesuffix(".npy") + ".masks.npy"
        np.save(path, planes)
        return prepared._replace(example=replace(example, masks_path=path, marks=marks))


def _rules_out(grade: int | None, region: str) -> bool:
    """Mild DR is microaneurysms alone."""
    return region in NOT_IN_HEALTHY_EYES and (grade == 0 or (grade == 1 and region != "MA"))


def _coverage(mask: np.ndarray) -> np.ndarray:
    return mask.view(np.uint8) * np.uint8(255)
