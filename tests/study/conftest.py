import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from fundus_audit.cli import main
from fundus_audit.engine.folder import claim_run
from fundus_audit.engine.stored_heatmaps import heatmap_row
from fundus_audit.study.database import Study
from fundus_audit.study.server import build_app
from fundus_models.imaging.geometry import Box
from fundus_models.imaging.placed import PlacedMap
from fundus_models.specs import ICDR_GRADES

CLASSES = {"bagnet": ["no DR", "DR"], "cnn": list(ICDR_GRADES)}
SPOT = {"left": 590, "top": 200, "right": 630, "bottom": 240}


def write_photograph(path):
    """An off-centre retina, clipped top and bottom, with a green spot at (610, 220) and a telling comment."""
    y, x = np.mgrid[:600, :900] + 0.5
    pixels = np.zeros((600, 900, 3), np.uint8)
    pixels[np.hypot(x - 480, y - 290) < 340] = (170, 80, 40)
    pixels[np.hypot(x - 610, y - 220) < 9] = (40, 220, 0)
    exif = Image.Exif()
    exif[0x010E] = "SECRET grade"
    Image.fromarray(pixels).save(path, quality=95, subsampling=0, exif=exif, comment="SECRET grade")


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A generated run: grades 0 to 2, each with four photographs that the models get right and four wrong."""
    root = tmp_path_factory.mktemp("audit")
    (root / "photographs").mkdir()
    tables = {name: [] for name in ("images", "predictions", "boxes", "heatmaps", "scores")}
    for grade, right, copy in itertools.product(range(3), (True, False), range(4)):
        image_id = f"SECRET-{grade}-{right}-{copy}"
        write_photograph(path := root / "photographs" / f"{image_id}.jpg")
        circle = {"width": 900, "height": 600, "circle_x": 480, "circle_y": 290, "circle_radius": 340}
        tables["images"].append(
            {"image_id": image_id, "path": str(path), "status": "ok", "grade": grade} | circle
        )
        for model, classes in CLASSES.items():
            key, truth = {"image_id": image_id, "model": model}, min(grade, len(classes) - 1)
            predicted = truth if right else int(not truth)
            shares = np.where(np.arange(len(classes)) == predicted, 0.8, 0.2 / (len(classes) - 1))
            answer = {"predicted": predicted, "confidence": 0.8, "probabilities": shares}
            tables["predictions"].append(key | answer | {"truth": truth, "correct": right})
            tables["boxes"] += [key | {"rank": rank} | SPOT for rank in range(15) if model == "bagnet"]
            key |= {"method": "gradcam"}
            tables["heatmaps"].append(key | heatmap_row(PlacedMap(np.ones((2, 2)), Box(**SPOT))))
            expert = {"status": "ok", "hit": 1} if grade else {"status": "empty_mask", "hit": None}
            expert = {"status": "not_annotated", "hit": None} if grade == 2 else expert
            tables["scores"] += [
                key | {"region": "MA", "mask_source": "expert"} | expert,
                key | {"region": "MA", "mask_source": "predicted", "status": "ok", "hit": 1},
            ]
    tables["images"].append({"image_id": "unreadable", "path": "", "status": "failed"})
    settings = {"models": {model: {"classes": classes} for model, classes in CLASSES.items()}}
    with claim_run(root / "run", "explain", settings) as folder:
        for name, rows in tables.items():
            pd.DataFrame(rows).to_parquet(folder.path / f"{name}.parquet")
    return folder.path


@pytest.fixture
def create(run, tmp_path):
    """Run `study create`, by default with two cases in each arm."""
    numbers = itertools.count()

    def create(*flags):
        out = tmp_path / f"study{next(numbers)}"
        chosen = {"--out": out, "--readers": "ann", "--model": "bagnet", "--size": 512}
        chosen |= {"--grades": 1, "--right": 1, "--wrong": 1}
        given = {flag.split("=")[0] for flag in flags}
        main(
            ["study", "create", str(run), *flags, *(f"{k}={v}" for k, v in chosen.items() if k not in given)]
        )
        return out

    return create


@pytest.fixture
def links():
    def links(folder):
        with Study(folder) as study:
            return study.links("http://testserver")

    return links


@pytest.fixture
def connect(links):
    """A client at a reader's link, with the app in this process."""
    return lambda folder, reader="ann": TestClient(build_app(Study(folder)), links(folder)[reader])


@pytest.fixture
def serve(links):
    """Run `study serve` in its own process, and read the links that it prints."""
    servers = []

    def serve(folder):
        command = [sys.executable, "-m", "fundus_audit", "study", "serve", folder, "--port=0"]
        servers.append(server := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        server.stdout.readline()
        return server, dict(server.stdout.readline().strip().rsplit(maxsplit=1) for _ in links(folder))

    yield serve
    for server in servers:
        server.kill()
        server.communicate()


@pytest.fixture
def spot():
    """The centre (x, y) of the green spot in float (h, w, 3) pixels."""
    return lambda pixels: np.argwhere((pixels[..., 1] > 150) & (pixels[..., 2] < 40)).mean(axis=0)[::-1] + 0.5
