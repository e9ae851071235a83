"""The whole Grad-CAM audit against competent_script.py, each as its own process.

Each runs on a few photographs and on many. The difference gives the steady rate, and the rest is start-up.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from subjects import Subjects
from timing import Row


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def linked(subjects: Subjects, count: int) -> Path:
    """A plain folder of `count` photographs and their masks, repeating them as need be."""
    folder = subjects.scratch / f"linked-{count}"
    for number in range(0 if folder.exists() else count):
        record = subjects.records[number % len(subjects.records)]
        links = {folder / f"{number}.jpg": record.path}
        files = {region: mask.path for region, mask in record.masks.items() if hasattr(mask, "path")}
        links |= {
            folder / "masks" / region / f"{number}{Path(path).suffix}": path for region, path in files.items()
        }
        for link, target in links.items():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
    return folder


def rows(subjects: Subjects) -> Iterator[Row]:
    scale = 10 if subjects.device.type == "cuda" else 1
    for title, grader in subjects.graders().items():
        grader.bundle().write(bundle := subjects.scratch / grader.spec.name)
        # The script is given fewer, because it takes longer over each.
        our_counts, peer_counts = (16 * scale, 336 * scale), (16 * scale, 96 * scale)
        flags = [
            "--model",
            bundle,
            "--segmenter=none",
            "--methods=gradcam",
            "--no-checks",
            "--no-dust",
            "--keep-maps=16",
        ]
        ours = [
            seconds(
                "-m",
                "fundus_audit",
                "explain",
                "--data",
                linked(subjects, n),
                *flags,
                "--out",
                f"{bundle}-{n}",
            )
            for n in our_counts
        ]
        script = Path(__file__).with_name("competent_script.py")
        peer = [seconds(script, linked(subjects, n), bundle, f"{bundle}.csv") for n in peer_counts]
        (our_rate, our_start), (peer_rate, peer_start) = (
            np.polyfit(our_counts, ours, 1),
            np.polyfit(peer_counts, peer, 1),
        )
        run = f"{bundle}-{our_counts[1]}"
        both = pd.read_parquet(f"{run}/scores.parquet").merge(
            pd.read_csv(f"{bundle}.csv", dtype={"image_id": str}), on=["image_id", "region"]
        )
        own, theirs = both[["attribution_share_x", "attribution_share_y"]].dropna().to_numpy().T
        error = np.linalg.norm(own - theirs) / np.linalg.norm(theirs)
        yield Row(f"Grad-CAM audit per photograph, {title}", our_rate, peer_rate, "competent script", error)
        yield Row(f"Its start-up, summary and report, {title}", our_start, peer_start, "competent script")
    yield Row("Rebuild the report", seconds("-m", "fundus_audit", "report", run), 0, "")
