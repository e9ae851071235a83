"""The networks and photographs that every benchmark uses."""

from dataclasses import dataclass
from pathlib import Path

import timm
import torch

from fundus_audit.datasets.record import ImageRecord
from fundus_models.grader import Grader
from fundus_models.specs import GraderSpec

NETWORKS = {
    "MobileNetV1": ("mobilenetv1_100", 672),
    "MobileNetV3": ("mobilenetv3_large_100", 672),
    "ResNet-50": ("resnet50", 512),
}


@dataclass(frozen=True)
class Subjects:
    records: list[ImageRecord]
    networks: list[str]
    device: torch.device
    scratch: Path
    models: tuple[str, ...]
    kept: int | None
    further: int
    release: Path | None

    def graders(self) -> dict[str, Grader]:
        """By title. Random weights take the same time as trained ones."""
        graders = {}
        for name in self.networks:
            backbone, size = NETWORKS[name]
            torch.manual_seed(0)
            # timm starts ResNet's branches at zero, which would hide any error in them.
            options = {"zero_init_last": False} if backbone == "resnet50" else {}
            network = timm.create_model(backbone, num_classes=5, **options).to(self.device).eval()
            spec = GraderSpec(
                name=backbone, network={"backbone": backbone}, head={}, preprocessing={"size": size}
            )
            graders[f"{name} at {size} px"] = Grader(spec, network)
        return graders
