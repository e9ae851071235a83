"""Time each part of fundus-audit beside its fastest alternative, and print a Markdown table."""

import os
import platform
import tempfile
from pathlib import Path

import attribution
import cyclopts
import job
import preprocessing
import stages
import torch
import training
from subjects import NETWORKS, Subjects
from timing import peak_rate, print_rows

from fundus_audit.cli import set_up_memory
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.sample import write_sample
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.local import local_device

PARTS = {
    "decoding": stages.decoding,
    "scoring": stages.scoring,
    "segmentation": stages.segmentation,
    "attribution": attribution.rows,
    "training": training.rows,
    "stages": stages.stage_costs,
    "job": job.rows,
    "checks": job.checks,
    "preprocessing": preprocessing.rows,
    "small-jobs": job.small_jobs,
}


def main(
    data: Path | None = None,
    dataset: str = "folder",
    only: str = ",".join(PARTS),
    networks: str = "MobileNetV1,ResNet-50",
    model: tuple[str, ...] = ("starter-grader",),
    kept: int | None = None,
    further: int = 12,
    release: Path | None = None,
) -> None:
    """
    Parameters
    ----------
    data
        Full-size JPEGs, with masks or without. By default some are generated.
    only
        The parts to run, separated by commas.
    networks
        Any of MobileNetV1, MobileNetV3 and ResNet-50, with random weights, for timing single methods.
    model
        A trained grader for the whole job, whose weights decide how many steps it needs. May be repeated.
    kept
        The job's --keep-maps.
    further
        How many further photographs each peer is timed on. Ours gets three times as many.
        It is also the number of photographs for the preprocessing part.
    release
        A checkout of an earlier release, to time beside this one.
    """
    if unknown := {*only.split(","), *networks.split(",")} - {*PARTS, *NETWORKS}:
        raise SystemExit(
            f"No part or network {min(unknown)!r}. Choose from {', '.join([*PARTS, *NETWORKS])}."
        )
    set_up_memory()
    device = torch.device(local_device())
    with tempfile.TemporaryDirectory() as scratch:
        folder = data or write_sample(Path(scratch, "generated"), count=8, size=3072)
        records = read_dataset(DataSettings(data=folder, dataset=dataset, limit=200)).records
        subjects = Subjects(
            records, networks.split(","), device, Path(scratch), model, kept, further, release
        )
        peak = peak_rate(device)
        machine = torch.cuda.get_device_name() if device.type == "cuda" else platform.machine()
        print(f"{machine}, {os.cpu_count()} cores, {peak / 1e9:.0f} GFLOP/s, torch {torch.__version__}.")
        print(f"Photographs: {folder if data else 'generated'}.\n")
        print_rows((row for part in only.split(",") for row in PARTS[part](subjects)), peak)


if __name__ == "__main__":
    cyclopts.run(main)
