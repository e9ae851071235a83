"""What an attribution method is given: photographs that have been through the prediction's pass."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite

import cv2
import numpy as np
import torch

from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.passes import Passes
from fundus_models.attribution.settings import AttributionSettings, Baseline
from fundus_models.grader import Grader
from fundus_models.networks.bagnet import STRIDE, WINDOW
from fundus_models.networks.heads import class_score, disease_score, predicted_class

BLUR_SIGMA = 1 / 32  # of the frame's side


@dataclass
class Batch:
    grader: Grader
    settings: AttributionSettings
    passes: Passes
    image_ids: Sequence[str]
    frames: np.ndarray
    """uint8 (n, size, size, 3)."""
    inputs: torch.Tensor
    """The frames on the network's scale, float32 (n, 3, size, size)."""
    outputs: torch.Tensor
    """float32 (n, outputs)."""
    activations: dict[str, torch.Tensor]
    """The output of each `Method.layer`. That of `CAM_LAYER` is (n, channels, side, side)."""
    cam_gradient: torch.Tensor
    """The target's gradient at the CAM layer, in the shape of its activations. Empty if not needed."""

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def size(self) -> int:
        return self.frames.shape[1]

    @property
    def classes(self) -> torch.Tensor:
        return predicted_class(self.grader.spec.head, self.outputs)

    def score(self, outputs: torch.Tensor, photographs: list[int] | slice = slice(None)) -> torch.Tensor:
        """The target (m,) in `outputs` (m, outputs), whose rows are variations on these `photographs`."""
        head = self.grader.spec.head
        if self.settings.target == "disease":
            return disease_score(head, outputs)
        return class_score(head, outputs, self.classes[photographs].expand(len(outputs)))

    def seed(self, photograph: int, sample: int = 0) -> int:
        """Depends on the run's seed and the image's id, and not on the batch or the worker."""
        key = f"{self.settings.seed}/{sample}/{self.image_ids[photograph]}"
        return int.from_bytes(hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:7])

    def baselines(self, kind: Baseline) -> torch.Tensor:
        """Like `inputs`, for black frames or for the frames with their detail blurred away."""
        frames = np.zeros_like(self.frames) if kind == "black" else np.stack(list(map(blurred, self.frames)))
        return self.grader.inputs(frames)

    def mean_gradient(
        self, stems: Callable[[int, int], torch.Tensor], weights: Sequence[float]
    ) -> torch.Tensor:
        """The weighted sum, over each photograph's samples, of the target's gradient. Like `inputs`.

        `stems(photograph, sample)` is a new tensor: `passes.stem` of that one sample.
        """

        def work(rows: range) -> Iterator[tuple[tuple[int, int], torch.Tensor]]:
            samples = [divmod(row, len(weights)) for row in rows]
            parts = [stems(*sample) for sample in samples]
            owners = [photograph for photograph, _ in samples]
            joined = torch.cat(parts) if len(parts) > 1 else parts[0]
            gradients = self.passes.gradient_at_stem(joined, partial(self.score, photographs=owners))
            return zip(samples, gradients, strict=True)

        total = self.passes.stem(self.inputs.clone()).zero_()
        for results in self.passes.in_batches(work, len(self) * len(weights)):
            for (photograph, sample), gradient in results:
                total[photograph].add_(gradient, alpha=weights[sample])
        return self.passes.gradient_at_inputs(total, self.inputs)

    def hiding(
        self, photograph: int, fill: torch.Tensor, masks: Callable[[range], torch.Tensor], count: int
    ) -> Iterator[tuple[range, torch.Tensor, torch.Tensor]]:
        """Batches of rows, their masks, and the change (m,) that each makes to one photograph's target.

        `masks(rows)` is float32 (m, size, size): 1 keeps a pixel, and 0 puts `fill` (3, size, size) there.
        """
        own = slice(photograph, photograph + 1)
        unchanged = self.score(self.passes.forward(self.inputs[own].clone()), own)
        differs = not torch.equal(fill, self.inputs[photograph])  # or else any change is only rounding
        fill, image = fill.permute(1, 2, 0), self.inputs[photograph].permute(1, 2, 0)

        def work(rows: range) -> tuple[range, torch.Tensor, torch.Tensor]:
            kept = masks(rows)
            inputs = torch.lerp(fill, image, kept[..., None]).permute(0, 3, 1, 2)
            return rows, kept, (self.score(self.passes.forward(inputs), own) - unchanged) * differs

        return self.passes.in_batches(work, count)

    def heatmaps(
        self,
        values: torch.Tensor,
        stride: float | None = None,
        offset: float | None = None,
        gaps: Sequence[float] | None = None,
    ) -> list[Heatmap]:
        """`values` (n, side, side) as maps whose cells by default tile the frame. Undefined maps are zero."""
        bag_side = (self.size - WINDOW) // STRIDE + 1
        if stride is None and self.grader.spec.network.kind == "bagnet" and values.shape[1] == bag_side:
            stride, offset = STRIDE, WINDOW / 2
        stride = stride or self.size / values.shape[1]
        offset = stride / 2 if offset is None else offset
        names = self.grader.spec.head.classes
        disease = self.settings.target == "disease"
        targets = ["disease" if disease else f"predicted: {names[k]}" for k in self.classes.tolist()]
        return [
            Heatmap(plane, target, offset, stride, gaps[row] if gaps and isfinite(gaps[row]) else None)
            if np.isfinite(plane).all()
            else Heatmap(np.zeros_like(plane), target, offset, stride)
            for row, (plane, target) in enumerate(zip(values.float().cpu().numpy(), targets, strict=True))
        ]


def blurred(frame: np.ndarray) -> np.ndarray:
    """A uint8 (size, size, 3) frame under a Gaussian, computed at low resolution for speed."""
    side = min(len(frame), 128)
    small = cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), side * BLUR_SIGMA), frame.shape[1::-1])
