"""The audit that a competent user would write: a DataLoader, Pillow, Captum and NumPy.

    python competent_script.py FOLDER BUNDLE OUT.csv

It scores Grad-CAM with the same measures on the same regions, but without their chance levels.
"""

import json
import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import timm
import torch
from captum.attr import LayerGradCam
from PIL import Image
from safetensors.torch import load_file
from skimage.filters import threshold_otsu
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import functional

SCORE_SIZE = 512
RADII = np.hypot(*np.mgrid[-1 : 1 : SCORE_SIZE * 1j, -1 : 1 : SCORE_SIZE * 1j])


def open_photograph(path: str | Path, size: int) -> tuple[Image.Image, tuple[int, ...]]:
    image = Image.open(path).convert("RGB")
    left, top, right, bottom = (
        8 * edge for edge in image.reduce(8).convert("L").point(lambda v: v > 12).getbbox()
    )
    middle, half = (top + bottom) // 2, (right - left) // 2
    box = (left, middle - half, right, middle + half)
    return image.crop(box).resize((size, size), Image.Resampling.BILINEAR), box


def as_input(image: Image.Image) -> torch.Tensor:
    return functional.normalize(functional.to_tensor(image), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def score(heat: np.ndarray, masks: dict[str, np.ndarray], retina: np.ndarray) -> list[dict]:
    values = cv2.resize(heat, retina.shape)[retina]
    regions = {name: mask[retina] for name, mask in masks.items()} | {"rim": RADII[retina] > 0.9}
    if lesions := [regions[name] for name in ("MA", "HE", "EX", "SE") if name in regions]:
        regions["lesions"] = np.any(lesions, axis=0)
    regions["other"] = ~np.any(list(regions.values()), axis=0)
    order, otsu = np.argsort(-values), values > threshold_otsu(values)
    rows = []
    for name, mask in regions.items():
        if len(ranks := np.flatnonzero(mask[order])):
            rows.append(
                {
                    "region": name,
                    "attribution_share": values[mask].sum() / max(values.sum(), 1e-30),
                    "hit": ranks[0] < 0.1 * len(values),
                    "iou": (otsu & mask).sum() / (otsu | mask).sum(),
                    "pointing": ranks[0] == 0,
                    "average_precision": np.mean(np.arange(1, len(ranks) + 1) / (ranks + 1)),
                }
            )
    return rows


class Photographs(Dataset):
    def __init__(self, folder: Path, size: int) -> None:
        self.folder, self.size, self.paths = folder, size, sorted(folder.glob("*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple:
        path = self.paths[index]
        image, box = open_photograph(path, self.size)
        masks = {
            file.parent.name: np.array(
                Image.open(file).convert("L").crop(box).resize(RADII.shape, Image.Resampling.BOX)
            )
            > 0
            for file in self.folder.glob(f"masks/*/{path.stem}.*")
        }
        return (
            path.stem,
            as_input(image),
            masks,
            (RADII <= 1) & (np.array(image.resize(RADII.shape))[..., 0] > 0),
        )


def main(folder: Path, bundle: Path, out: Path) -> None:
    spec, device = (
        json.loads((bundle / "bundle.json").read_text()),
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    model = timm.create_model(spec["network"]["backbone"], num_classes=5).eval().to(device)
    model.load_state_dict(
        {k.removeprefix("grader."): v for k, v in load_file(bundle / "weights.safetensors").items()}
    )
    seen, rows = [], []

    def disease(inputs: torch.Tensor) -> torch.Tensor:
        seen.append(logits := model(inputs))
        return logits[:, 1:].logsumexp(1) - logits[:, 0]

    layer = next(getattr(model, name) for name in ("layer4", "blocks") if hasattr(model, name))
    photographs = Photographs(folder, spec["preprocessing"]["size"])
    for name, inputs, masks, retina in DataLoader(photographs, None, num_workers=min(os.cpu_count(), 16)):
        heat = LayerGradCam(disease, layer).attribute(inputs[None].to(device), relu_attributions=True)
        scores = score(
            heat[0, 0].detach().cpu().numpy(), {k: v.numpy() for k, v in masks.items()}, retina.numpy()
        )
        predicted = int(seen.pop().argmax())
        rows += [row | {"image_id": name, "predicted": predicted} for row in scores]
    pd.DataFrame(rows).to_csv(out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
