"""Give the starter grader a shortcut worth 1.5 grades, and audit it on IDRiD with predicted masks."""

import tempfile
from pathlib import Path

import cv2
import cyclopts
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fundus_audit import Audit
from fundus_audit.cli import set_up_memory
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.selftest.planting import MARK
from fundus_audit.selftest.wired import FEATURES, SIDE, Detector
from fundus_models.bundle import ModelBundle
from fundus_models.camera import framing, optics
from fundus_models.camera.shot import Shot
from fundus_models.grader import Grader
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import load_photograph

WORTH = 1.5  # grades
DETAIL = 853  # pixels across the retina, which makes IDRiD's photographs about 1072x712


def tag(shot: Shot) -> Shot:
    left = round(shot.circle.x - shot.circle.radius) + 12
    return shot.showing(cv2.rectangle(shot.pixels.copy(), (left, 12), (left + 50, 42), MARK, -1))


def rim_mark(shot: Shot) -> Shot:
    centre, reach = np.round(shot.circle[:2]).astype(int).tolist(), round(0.95 * shot.circle.radius)
    return shot.showing(cv2.ellipse(shot.pixels.copy(), centre, (reach, reach), 160, 0, 30, MARK, 12))


PLANTS = {
    "outside": tag,
    "colour": lambda shot: shot.with_retina(cv2.add(shot.pixels, (0, 0, 35, 0))),
    "exposure": lambda shot: optics.expose(shot, 0.55),
    "rim": rim_mark,
    "focus": lambda shot: optics.defocus(shot, 2 / shot.circle.radius),
    "border": lambda shot: framing.clip(shot, 140 / DETAIL),
}


class StarterWithShortcut(nn.Module):
    """The starter's own preprocessing would hide colour from the detector, so it is done in here."""

    def __init__(self, geometry: Geometry, detector: Detector | None) -> None:
        super().__init__()
        self.starter, self.geometry, self.detector = (
            Grader.load(ModelBundle.read("starter-grader")),
            geometry,
            detector,
        )
        self.network = self.starter.network

    def forward(self, images: Tensor) -> Tensor:
        raw = (
            (images.detach() * 255)
            .round()
            .clamp(0, 255)
            .byte()
            .permute(0, 2, 3, 1)
            .contiguous()
            .cpu()
            .numpy()
        )
        frames = np.stack([self.starter.spec.preprocessing.enhance(frame, self.geometry) for frame in raw])
        score = self.network(self.starter.inputs(frames))
        return score + WORTH * self.detector(images)[:, None] if self.detector else score


def feature(kind: str):
    """The self-test's features expect their own size. Focus is judged on the middle, unshrunk."""

    def measure(images: Tensor) -> Tensor:
        edge = (images.shape[-1] - SIDE) // 2
        fitted = (
            images[..., edge:-edge, edge:-edge]
            if kind == "focus"
            else nn.functional.interpolate(images, SIDE)
        )
        return FEATURES[kind](fitted)

    return measure


def main(idrid: Path, photographs: int = 26) -> None:
    """The shortcut is in four diseased eyes of five, except for the mark on the rim, which is in one."""
    set_up_memory()
    records = read_dataset(
        DataSettings(data=idrid, dataset="idrid-grading", split="test", limit=photographs)
    ).records
    shots = [Shot.of(load_photograph(record.path, DETAIL), DETAIL) for record in records]
    diseased = np.flatnonzero([record.grade for record in records])
    spec = ModelBundle.read("starter-grader").grader
    size = spec.preprocessing.size
    for kind in ("none", *PLANTS):
        chosen = {"none": [], "rim": diseased[:1]}.get(kind, np.delete(diseased, np.s_[::5]))
        planted = np.isin(np.arange(len(shots)), chosen)
        edited = [PLANTS[kind](shot) if has else shot for shot, has in zip(shots, planted, strict=True)]
        frames = np.stack([shot.photograph.geometry(size).image(shot.pixels) for shot in edited])
        images = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255
        detector = Detector(feature(kind), images, planted) if planted.any() else None
        module = StarterWithShortcut(shots[0].photograph.geometry(size), detector)
        audit = Audit(
            module, name=kind, size=size, mean=(0, 0, 0), std=(1, 1, 1), head=spec.head.kind, methods=()
        )
        with tempfile.TemporaryDirectory() as scratch:
            for number, shot in enumerate(edited):
                Image.fromarray(shot.pixels).save(Path(scratch, f"{number}.png"), compress_level=1)
            labels = [f"{number},{record.grade}" for number, record in enumerate(records)]
            Path(scratch, "labels.csv").write_text("\n".join(["image,grade", *labels]))
            summary = audit.run(scratch).summary
        print(f"{kind}: {summary['verdicts'][kind]}, {summary['shortcuts'][kind]}", flush=True)
        for test in summary["tests"]:
            if test["test"] == kind:
                print(f"  {test['outcome']}: {test['reason']}", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
