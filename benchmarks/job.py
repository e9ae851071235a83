"""The whole default job beside competent_script.py, and beside an earlier release, each as its own process.

The time that counts in a large run is that of each further photograph. A peer runs on a few photographs and
on more, and the difference gives its rate. Ours is timed from the end of the kept photographs.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from subjects import Subjects
from timing import Row

from fundus_audit.audit.analyses.convergence import DECIDING_REGIONS
from fundus_audit.audit.options import AuditSettings

FEW = 2


def timed_lines(*command: object, source: Path | None = None) -> list[tuple[float, str]]:
    """Each line that Python prints, and last its exit, with the seconds since it started."""
    environment = os.environ | ({"PYTHONPATH": f"{source}/models:{source}/pipelines"} if source else {})
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, command)], stdout=subprocess.PIPE, text=True, env=environment
    ) as job:
        lines = [(time.perf_counter() - start, line) for line in job.stdout]
    if job.returncode:
        raise SystemExit(f"{command} failed.")
    return [*lines, (time.perf_counter() - start, "")]


def linked(subjects: Subjects, count: int) -> Path:
    """A plain folder of `count` photographs with no masks, repeating them as need be."""
    folder = subjects.scratch / f"linked-{count}"
    if not folder.exists():
        folder.mkdir()
        for number in range(count):
            (folder / f"{number}.jpg").symlink_to(subjects.records[number % len(subjects.records)].path)
    return folder


def explain(subjects: Subjects, count: int, *flags: str, source: Path | None = None) -> tuple[list, Path]:
    out = subjects.scratch / f"runs-{time.time_ns()}" / "run"
    command = ["-m", "fundus_audit", "explain", "--data", linked(subjects, count), *flags, "--out", out]
    return timed_lines(*command, source=source), out


def rate(run: Callable[[int], list], further: int) -> float:
    return (run(FEW + further)[-1][0] - run(FEW)[-1][0]) / further


def rows(subjects: Subjects) -> Iterator[Row]:
    for model in subjects.models:
        yield from _further_photographs(subjects, model)


def _further_photographs(subjects: Subjects, model: str) -> Iterator[Row]:
    kept, further = subjects.kept or AuditSettings().keep_maps, subjects.further
    flags = f"--model={model}", "--no-checks", "--no-dust"  # They cost the same however large the run is.
    lines, run = explain(subjects, kept + 3 * further, *flags, f"--keep-maps={kept}")
    settled = next(seconds for seconds, line in lines if "Integrated Gradients goes on" in line)
    finished = next(seconds for seconds, line in lines if line.startswith(f"{kept + 3 * further:,} of"))
    ours = (finished - settled) / (3 * further)
    trial = json.loads((run / "summary.json").read_bytes())["convergence"]
    error = max(abs(row["error"]["value"]) for row in trial if row["region"] in DECIDING_REGIONS)
    task = (
        f"Each further photograph, {Path(model).name}, {trial[0]['steps']} steps in {trial[0]['precision']}"
    )
    script, table = Path(__file__).with_name("competent_script.py"), subjects.scratch / "script.csv"
    for steps in (trial[0]["steps"], 32):
        peer = rate(
            lambda n, steps=steps: timed_lines(script, linked(subjects, n), model, steps, table), further
        )
        yield Row(task, ours, peer, f"competent script at {steps} steps", error)
    both = pd.read_parquet(run / "scores.parquet").merge(
        pd.read_csv(table, dtype={"image_id": str}), on=["image_id", "method", "region"]
    )
    agreement = both.attribution_share_x.corr(both.attribution_share_y)
    print(f"The script's attribution shares correlate with ours at {agreement:.4f}.", file=sys.stderr)
    if subjects.release:
        peer = rate(
            lambda n: explain(subjects, n, *flags, "--keep-maps=0", source=subjects.release)[0], further
        )
        yield Row(task, ours, peer, "earlier release", error)


def checks(subjects: Subjects) -> Iterator[Row]:
    """What the checks add to a job, on a sample that is the whole cohort and so cannot grow."""

    def added(*flags: str, source: Path | None = None) -> float:
        job = partial(explain, subjects, 2 * subjects.further, *flags, source=source)
        return job()[0][-1][0] - job("--no-checks")[0][-1][0]

    for methods in ("gradcam,ig", "gradcam"):
        flags = f"--model={subjects.models[0]}", f"--methods={methods}"
        peer = added(*flags, source=subjects.release) if subjects.release else 0
        task = f"The checks on {2 * subjects.further} photographs, with {methods}"
        yield Row(task, added(*flags), peer, "earlier release")


def small_jobs(subjects: Subjects) -> Iterator[Row]:
    for flags in ((), ("--no-checks",), ("--no-checks", "--segmenter=none")):
        job = partial(explain, subjects, 12, "--methods=gradcam", *flags)
        ours = job()[0][-1][0]
        peer = job(source=subjects.release)[0][-1][0] if subjects.release else 0
        yield Row(
            f"Grad-CAM on 12 photographs, report included {' '.join(flags)}", ours, peer, "earlier release"
        )
