"""The default audit as a competent user would write it: a DataLoader, plain PyTorch, Captum and NumPy.

    python competent_script.py FOLDER BUNDLE IG_STEPS OUT.csv

It predicts masks, makes Grad-CAM and Integrated Gradients maps, and scores them with the same measures, but
without their chance levels. It is given our decoder, preprocessing and vessel filter, so both sides see the
same pixels, and only its networks, attribution and scoring are its own.
"""

import os
import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from captum.attr import IntegratedGradients, LayerGradCam
from skimage.filters import threshold_otsu
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import functional

from fundus_audit.measures.vessels import find_vessels
from fundus_models.bundle import ModelBundle
from fundus_models.grader import Grader
from fundus_models.imaging.inpainting import blurred
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.networks.heads import disease_score
from fundus_models.segmenter import Segmenter

SCORE_SIZE = 512


def as_input(frame: np.ndarray, preprocessing: Preprocessing) -> torch.Tensor:
    return functional.normalize(functional.to_tensor(frame), preprocessing.mean, preprocessing.std)[None]


def score(heat: np.ndarray, masks: dict[str, np.ndarray], retina: np.ndarray) -> list[dict]:
    values = cv2.resize(np.maximum(heat, 0), retina.shape)[retina]
    regions = {name: mask[retina] for name, mask in masks.items()}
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
    def __init__(self, folder: Path, grading: Preprocessing, segmenting: list[Preprocessing]) -> None:
        self.grading, self.segmenting, self.paths = grading, segmenting, sorted(folder.glob("*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple:
        photograph = PhotographFile(str(self.paths[index])).decoded_for()
        frame, geometry = self.grading.frame(photograph), photograph.geometry(SCORE_SIZE)
        return (
            self.paths[index].stem,
            [as_input(each, self.grading) for each in (frame, blurred(frame))],
            [as_input(each.frame(photograph), each) for each in self.segmenting],
            {"vessels": find_vessels(photograph).values, "rim": ~geometry.retina(0.1)},
            geometry.retina().copy(),
        )


def main(folder: str, bundle: str, steps: str, out: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    grader = Grader.load(ModelBundle.read(bundle), device)
    segmenter = Segmenter.load(ModelBundle.read("starter-segmenter"), device)
    network, parts, rows = grader.network.requires_grad_(False), segmenter.spec.parts, []

    def disease(inputs: torch.Tensor) -> torch.Tensor:
        return disease_score(grader.spec.head, network(inputs))

    layer = next(getattr(network, name) for name in ("layer4", "blocks") if hasattr(network, name))
    photographs = Photographs(Path(folder), grader.spec.preprocessing, [part.preprocessing for part in parts])
    loader = DataLoader(
        photographs, None, num_workers=min(os.cpu_count(), 16), multiprocessing_context="fork"
    )
    for name, pair, frames, masks, retina in loader:
        inputs, baseline = (each.to(device) for each in pair)
        masks = {region: mask.numpy() for region, mask in masks.items()}
        with torch.no_grad():
            predicted = network(inputs)[0].tolist()
            for part, unet, frame in zip(parts, segmenter.networks, frames, strict=True):
                for region, plane in zip(part.regions, unet(frame.to(device))[0, 0].sigmoid(), strict=True):
                    marked = (plane >= part.thresholds[region]).float().cpu().numpy()
                    masks[region] = cv2.resize(marked, retina.shape, interpolation=cv2.INTER_AREA) > 0.25
        batch = 32 if device == "cuda" else 1  # On a CPU, one at a time is Captum's fastest.
        maps = {
            "gradcam": LayerGradCam(disease, layer).attribute(inputs),
            "ig": IntegratedGradients(disease).attribute(
                inputs, baseline, n_steps=int(steps), internal_batch_size=batch
            ),
        }
        for method, heat in maps.items():
            scores = score(heat[0].sum(0).float().detach().cpu().numpy(), masks, retina.numpy())
            rows += [row | {"image_id": name, "method": method, "outputs": predicted} for row in scores]
    pd.DataFrame(rows).to_csv(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
