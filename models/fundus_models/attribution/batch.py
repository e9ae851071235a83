"""What an attribution method is given: photographs that have been through the prediction's pass."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite

import numpy as np
import torch

from fundus_models.attribution.heatmap import Heatmap
from fundus_models.attribution.methods import AttributionSettings, Baseline
from fundus_models.attribution.passes import Passes
from fundus_models.exchange import Effort
from fundus_models.grader import Grader
from fundus_models.imaging.inpainting import blurred
from fundus_models.networks.heads import class_score, disease_score, predicted_class
from fundus_models.specs import BAGNET_STRIDE, BAGNET_WINDOW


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
    effort: Effort = Effort()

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

    def gradients(
        self, sample: Callable[[int, int], torch.Tensor], count: int
    ) -> Iterator[tuple[int, int, torch.Tensor]]:
        """The photograph, the number and the target's gradient (3, size, size) of `count` samples of each.

        `sample(photograph, number)` is float32 (3, size, size). A batch may span photographs.
        """

        def work(rows: range) -> Iterator[tuple[int, int, torch.Tensor]]:
            photographs, numbers = [row // count for row in rows], [row % count for row in rows]
            inputs = torch.stack([each.permute(1, 2, 0) for each in map(sample, photographs, numbers)])
            score = partial(self.score, photographs=photographs)
            return zip(
                photographs, numbers, self.passes.gradient(inputs.permute(0, 3, 1, 2), score), strict=True
            )

        for results in self.passes.batches.run(work, len(self) * count):
            yield from results

    def hiding(
        self, photograph: int, fill: torch.Tensor, masks: Callable[[range], torch.Tensor], count: int
    ) -> Iterator[tuple[range, torch.Tensor, torch.Tensor]]:
        """Batches of rows, their masks, and the change (m,) that each makes to one photograph's target.

        `masks(rows)` is float32 (m, size, size): 1 keeps a pixel, and 0 puts `fill` (3, size, size) there.
        """
        own = slice(photograph, photograph + 1)
        unchanged = self.score(self.passes.forward(self.inputs[own].clone()), own)
        nothing_to_hide = torch.equal(fill, self.inputs[photograph])  # then any change is only rounding
        fill, image = fill.permute(1, 2, 0), self.inputs[photograph].permute(1, 2, 0)

        def work(rows: range) -> tuple[range, torch.Tensor, torch.Tensor]:
            kept = masks(rows)
            inputs = torch.lerp(fill, image, kept[..., None]).permute(0, 3, 1, 2)
            change = self.score(self.passes.forward(inputs), own) - unchanged
            return rows, kept, torch.zeros_like(change) if nothing_to_hide else change

        return self.passes.batches.run(work, count)

    def heatmaps(
        self,
        values: torch.Tensor,
        stride: float | None = None,
        offset: float | None = None,
        gaps: Sequence[float] | None = None,
    ) -> list[Heatmap]:
        """`values` (n, side, side) as maps whose cells by default tile the frame. Undefined maps are zero."""
        bag_side = (self.size - BAGNET_WINDOW) // BAGNET_STRIDE + 1
        if stride is None and self.grader.spec.network.kind == "bagnet" and values.shape[1] == bag_side:
            stride, offset = BAGNET_STRIDE, BAGNET_WINDOW / 2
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
