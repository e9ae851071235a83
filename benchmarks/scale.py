"""The audit at EyePACS's size and at ten times that.

python benchmarks/scale.py photographs FOLDER   # 2,000 and then 88,702 links to the JPEGs in FOLDER
python benchmarks/scale.py rows                 # resume and aggregate 887,020 generated rows
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import cyclopts
import numpy as np
import psutil
import pyarrow as pa

from fundus_audit.audit import checking
from fundus_audit.audit.cameras import survey_cameras
from fundus_audit.audit.explaining import TABLES
from fundus_audit.audit.job import conclude
from fundus_audit.audit.label_columns import store_label_columns
from fundus_audit.audit.options import AuditSettings
from fundus_audit.audit.plan import AuditPlan
from fundus_audit.audit.report.page import write_report
from fundus_audit.datasets.files import photograph_record
from fundus_audit.datasets.record import Dataset
from fundus_audit.engine.folder import claim_run
from fundus_audit.engine.ledger import Ledger
from fundus_audit.engine.models import Models
from fundus_audit.engine.quality import QualityFilter

app = cyclopts.App(help=__doc__)


@app.command
def photographs(folder: Path, counts: tuple[int, ...] = (2000, 88702), size: int = 128) -> None:
    """Every link is opened and decoded afresh. The model is a slim BagNet with random weights."""
    from fundus_models.grader import Grader
    from fundus_models.networks.graders import build_grader
    from fundus_models.specs import GraderSpec

    originals = sorted(folder.resolve().glob("*.jp*g"))
    network = {"kind": "bagnet", "width": 0.125, "blocks": [1, 1, 1, 1]}
    spec = GraderSpec(name="slim", network=network, head={}, preprocessing={"size": size})
    with tempfile.TemporaryDirectory() as scratch:
        Grader(spec, build_grader(spec.network, 5).eval()).bundle().write(model := Path(scratch, "model"))
        for count in counts:
            (links := Path(scratch, f"links-{count}")).mkdir()
            for number in range(count):
                (links / f"{_name(number)}.jpg").symlink_to(originals[number % len(originals)])
            flags = [
                "--methods=gradcam",
                "--segmenter=none",
                f"--score-size={size}",
                f"--model={model}",
                f"--data={links}",
            ]
            _watch(
                [sys.executable, "-m", "fundus_audit", "explain", *flags],
                Path(scratch, f"run-{count}"),
                count,
            )


def _watch(command: list[str], out: Path, count: int) -> None:
    began, marks, most_files = time.monotonic(), [], 0
    with subprocess.Popen([*command, f"--out={out}"], stdout=subprocess.PIPE, text=True) as job:
        for line in job.stdout:
            if f" of {count:,} photographs" in line and line[0].isdigit():
                driver = psutil.Process(job.pid)
                everything = 0
                for process in [driver, *driver.children(recursive=True)]:
                    with suppress(psutil.Error):
                        everything += process.memory_full_info().pss
                marks.append(
                    (
                        time.monotonic(),
                        int(line.split()[0].replace(",", "")),
                        driver.memory_info().rss,
                        everything,
                    )
                )
                most_files = max(most_files, sum(1 for _ in out.rglob("*.parquet")))
    times, done, driver, everything = np.array(marks).T
    quarters = np.linspace(0, len(marks) - 1, 5).astype(int)[1:]
    steady = marks[min(1, len(marks) - 2) :]  # The first batches load the models.
    print(
        f"{count:,} photographs, exit code {job.returncode}: {time.monotonic() - began:.0f} s in all, "
        f"{1000 * (times[-1] - steady[0][0]) / (done[-1] - steady[0][1]):.2f} ms each, "
        f"{time.monotonic() - times[-1]:.0f} s after the last.\n"
        f"  GB at each quarter: driver {(driver[quarters] / 1e9).round(2)}, "
        f"all {(everything[quarters] / 1e9).round(2)}\n"
        f"  Files: at most {most_files}, at the end {sum(path.is_file() for path in out.rglob('*'))}, "
        f"{sum(path.stat().st_size for path in out.rglob('*')) / 1e6:.0f} MB; "
        f"report {(out / 'report.html').stat().st_size / 1e6:.1f} MB",
        flush=True,
    )


@app.command
def rows(count: int = 887_020, regions: int = 3) -> None:
    """The driver's own work, with random numbers in place of the workers' results."""
    random, began = np.random.default_rng(0), time.monotonic()

    def done(step: str) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{step}: {time.monotonic() - began:.0f} s so far, peak {peak:.2f} GB", flush=True)

    def table(name: str, ids: list[str], **given: object) -> dict[str, pa.Table]:
        (schema,) = (each.schema for each in TABLES if each.name == name)
        columns = {f.name: random.random(len(ids)) for f in schema if f.type == pa.float64()}
        columns |= {
            key: value if isinstance(value, list) else [value] * len(ids) for key, value in given.items()
        }
        columns["image_id"] = ids
        arrays = [columns.get(f.name, pa.nulls(len(ids), f.type)) for f in schema]
        return {f"{name}.parquet": pa.table(arrays, schema=schema)}

    def results(ids: list[str]) -> dict[str, pa.Table]:
        grades = random.integers(5, size=len(ids)).tolist()
        names = ["rim", "other", "outside", "dust", "OD", "MC", "vessels", "MA", "HE", "EX", "SE", "lesions"]
        scored = {"model": "m", "method": "gradcam", "mask_source": "derived", "status": "ok"}
        scores = table("scores", ids * regions, region=[n for n in names[:regions] for _ in ids], **scored)
        correct = [grade == 2 for grade in grades]
        return scores | table("predictions", ids, model="m", predicted=2, truth=grades, correct=correct)

    records = [
        photograph_record(_name(n), f"/data/eyepacs/train/{_name(n)}.jpeg", _name(n)) for n in range(count)
    ]
    settings = AuditSettings(methods="gradcam", checks=False, dust=False)
    plan = AuditPlan(
        Dataset(records), settings, Models(), QualityFilter(), {"models": {"m": {"classes": list("abcde")}}}
    )
    with tempfile.TemporaryDirectory() as scratch, claim_run(Path(scratch), "explain", plan.recorded) as run:
        survey_cameras(run, [])
        assert len(plan.assignments) == count
        done("Manifest")
        for most in (count // 2, count):
            ledger = Ledger(run.path, plan.assignments, TABLES)
            waiting = ledger.waiting()[:most]
            for start in range(0, len(waiting), 1000):
                batch = waiting[start : start + 1000]
                ledger.save()
                # Making each photograph's tables is the workers' cost, so the last one brings them all.
                for assignment in batch:
                    tables = results([a.record.image_id for a in batch]) if assignment is batch[-1] else {}
                    ledger.add(assignment, {"status": "ok", "width": 9, "height": 9}, tables)
            ledger.save()
        ledger.join()
        Ledger(run.path, [], checking.TABLES, checking.CHECKED).join()
        store_label_columns(run, plan.label_columns)
        done("Stopped half way, resumed and joined")
        assert conclude(run, plan)["photographs"]["ok"] == count
        write_report(run)
        done("Summary and report")


def _name(number: int) -> str:
    return f"{number // 2}_{('left', 'right')[number % 2]}"


if __name__ == "__main__":
    app()
