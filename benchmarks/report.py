"""The report at EyePACS's size: a real audit's pictures, among made-up rows.

python benchmarks/report.py RUN [COUNT]
"""

import shutil
import tempfile
import time
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright

from fundus_audit.audit.report.page import write_report
from fundus_audit.engine.folder import RunFolder

app = cyclopts.App(help=__doc__)


def inflate(run: Path, out: Path, count: int) -> None:
    """Copy a finished audit, and add photographs whose figures are those of real ones with noise."""
    shutil.copytree(run, out)
    random, images = np.random.default_rng(0), pd.read_parquet(run / "images.parquet")
    added = np.arange(count - len(images))
    patients = random.permutation(len(added))[added // 2]
    ids = pd.DataFrame(
        {
            "new_id": [f"{patient}_{('left', 'right')[n % 2]}" for n, patient in enumerate(patients)],
            "image_id": random.choice(images.image_id[images.status == "ok"], len(added)),
        }
    )
    for name in ("images", "label_columns", "predictions", "scores"):
        real, schema = pd.read_parquet(run / f"{name}.parquet"), pq.read_schema(run / f"{name}.parquet")
        made = ids.merge(real).drop(columns="image_id").rename(columns={"new_id": "image_id"})
        for column in made.columns.intersection(["attribution_share", "disease_score", "confidence"]):
            made[column] *= random.uniform(0.5, 1, len(made))
        pd.concat([real, made]).to_parquet(out / f"{name}.parquet", index=False, schema=schema)


@app.default
def measure(run: Path, count: int = 88_702) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        inflate(run, large := Path(scratch, "large"), count)
        began = time.monotonic()
        report = write_report(RunFolder(large))
        print(f"Written in {time.monotonic() - began:.1f} s, {report.stat().st_size / 1e6:.1f} MB")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(report.as_uri(), wait_until="commit")
        page.wait_for_selector("#case-list[aria-busy=false]")
        listed = page.evaluate("performance.now()")
        painted = page.evaluate("performance.getEntriesByName('first-contentful-paint')[0].startTime")
        print(f"First screen after {painted / 1000:.2f} s, and the list after {listed / 1000:.2f} s")
        print(page.inner_text("#case-count"))
        for step, selector, done in (
            ("Sorted", "a[data-sort^='lift/']", "#case-list[aria-busy=false]"),
            ("A case opened", "#case-list button", "#case-picture"),
        ):
            began = time.monotonic()
            page.locator(selector).first.click()
            page.wait_for_selector(done)
            print(f"{step} in {time.monotonic() - began:.2f} s")


if __name__ == "__main__":
    app()
