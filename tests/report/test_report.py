"""The page, in a browser and on paper, and the run's place in MLflow. They share one audit, so one file."""

import base64
import io
import json
import os
import re
import runpy
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader

from fundus_audit.audit.report import page as report_page
from fundus_audit.cli import main

expect.set_options(timeout=60_000)


def listed(page):
    expect(page.locator("#case-list")).to_have_attribute("aria-busy", "false")
    return page.locator("#case-list button").all_inner_texts()


def expect_large(page, image_id):
    expect(page.locator("#case-title")).to_have_text(image_id)
    expect(page.locator("#case-picture")).to_be_visible()
    assert page.locator("#case-picture").bounding_box()["height"] > 600
    assert screen(page).std() > 20


def screen(page):
    return np.asarray(
        Image.open(io.BytesIO(page.locator("#case-picture").screenshot())).convert("RGB"), float
    )


def disc_lifts(out, model):
    scores = pd.read_parquet(out / "scores.parquet").set_index("image_id")
    own = scores.query("model == @model and method == 'ig' and region == 'OD'")
    return (own.attribution_share / own.attribution_share_chance).dropna()


def three_ways_in(page, out, model):
    """Each takes two actions."""
    page.locator(f"a[data-sort='lift/{model}/ig/OD/expert']").first.click()
    listed(page)
    page.locator("#case-list button").first.click()
    expect_large(page, disc_lifts(out, model).idxmax())
    expect(page.locator("#case-heatmap")).to_have_value(re.compile("^Integrated Gradients"))
    page.keyboard.press("Escape")

    page.get_by_role("link", name="See its mistakes").first.click()
    wrong = pd.read_parquet(out / "predictions.parquet").query("model == @model and correct == False")
    first = listed(page)[0]
    page.locator("#case-list button").first.click()
    assert wrong.set_index("image_id").confidence[first] == pytest.approx(wrong.confidence.max(), abs=1e-6)
    expect_large(page, first)
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Show all").click()
    kept = pd.read_parquet(out / "images.parquet").query("sampled and status == 'ok'").image_id.iloc[-1]
    page.get_by_label("Search by id").fill(kept.upper())
    page.keyboard.press("Enter")
    expect_large(page, kept)
    return kept


def test_a_case_is_two_actions_away_and_shows_its_edits(pair, cohort, open_report):
    out = pair[1]
    page = open_report(out / "report.html")
    kept = three_ways_in(page, out, "small")
    expect(page.locator("#case-answers td:first-child")).to_have_text(["small", "binary"])

    heated = screen(page)
    page.get_by_label("Its opacity").fill("0")
    outlined = screen(page)
    page.get_by_role("checkbox", name="optic disc (expert)").uncheck()
    plain = screen(page)
    assert np.abs(heated - outlined).mean() > 0.1
    line = np.argwhere(np.abs(outlined - plain).max(axis=2) > 40)
    eye = pd.read_parquet(out / "images.parquet").set_index("image_id").loc[kept]
    disc = np.argwhere(Image.open(cohort / f"masks/OD/{kept}.png")).mean(axis=0) + 0.5
    offset = (disc - (eye.circle_y, eye.circle_x)) / eye.circle_radius * min(plain.shape[:2]) / 2
    assert (line.min(axis=0) + line.max(axis=0)) / 2 == pytest.approx(
        np.divide(plain.shape[:2], 2) + offset, abs=5
    )
    page.get_by_role("button", name="Zoom in").click()
    assert (screen(page).sum(axis=2) < 30).mean() < 0.5 * (plain.sum(axis=2) < 30).mean()

    removals = pd.read_parquet(out / "interventions.parquet").query("model == 'small' and region == 'OD'")
    removal = removals[removals.image_id == kept]
    card = page.locator("#case-edits > figure", has_text="Without the optic disc")
    before, after = map(float, re.search(r"small: score (\S+) to (\S+),", card.inner_text()).groups())
    assert [before, after] == pytest.approx([*removal.score, *removal.score + removal.change], abs=0.051)
    greens = [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(src.split(",")[1]))))[(*disc.astype(int), 1)]
        for src in (image.get_attribute("src") for image in card.locator("img").all())
    ]
    assert int(greens[0]) - int(greens[1]) > 20


def test_filters_and_sorting_give_what_pandas_does(pair, cohort, open_report):
    out, labels = pair[1], pd.read_csv(cohort / "labels.csv").set_index("image")
    page = open_report(out / "report.html")
    page.get_by_text("More filters").click()
    page.get_by_label("site", exact=False).first.select_option("South")
    page.locator("#case-sort").select_option("lift/binary/ig/OD/expert")
    page.locator("#case-order").select_option("1")
    lifts = disc_lifts(out, "binary")
    assert listed(page) == lifts[labels.site[lifts.index] == "South"].sort_values().index.tolist()
    page.locator("#case-filters select").first.select_option("3")
    assert set(listed(page)) == set(labels.query("site == 'South' and grade == 3").index)

    page.get_by_role("button", name="Show all").click()
    page.get_by_label("Search by id").fill("<img")
    assert listed(page) == [labels.index[-1]]
    page.get_by_label("Search by id").fill("p99")
    assert listed(page) == [] and "p99_broken" in page.inner_text("body")


def squeezed(text):
    return (
        re.sub(r"\s", "", text).replace("ﬁ", "fi").replace("ﬂ", "fl").replace("ﬀ", "ff").replace("ﬃ", "ffi")
    )


def test_printing_loses_no_cell_and_keeps_each_case_with_its_id(pair, open_report):
    page = open_report(pair[1] / "report.html")
    listed(page)
    cells = page.eval_on_selector_all("body > :not(dialog) :is(td, th)", "all => all.map(c => c.textContent)")
    cases = page.eval_on_selector_all(".shown b", "all => all.map(caption => caption.textContent)")
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    texts = [squeezed(sheet.extract_text()) for sheet in sheets]
    assert len(cells) > 2000
    whole = "".join(texts)
    assert [cell for cell in set(cells) if squeezed(cell) not in whole] == []
    assert len(cases) >= 6
    for sheet, text in zip(sheets, texts, strict=True):
        named = [caption for caption in set(cases) if squeezed(caption) in text]
        pictures = [image for image in sheet.images if image.image.width >= 400]
        assert text.count("PhotographRegions") <= len(named) and bool(pictures) == bool(named)

    # Text that runs off the paper is still in the PDF, so the width is checked too.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 900})
    assert (
        page.evaluate("Math.max(...[...document.querySelectorAll('table')].map(t => t.offsetWidth))") <= 703
    )


def test_a_phone_does_not_scroll_sideways_and_every_table_has_its_file(pair, open_report):
    out = pair[1]
    page = open_report(out / "report.html", 390, 800)
    page.eval_on_selector_all("details", "all => all.forEach(d => d.open = true)")
    listed(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for link in page.locator("a[download]").all():
        (file,) = (out / "export").rglob(link.get_attribute("download"))
        assert base64.b64decode(link.get_attribute("href").split(",")[1]) == file.read_bytes()
    page.locator("#case-list button").first.click()
    expect(page.locator("#case-picture")).to_be_visible()
    assert page.evaluate("document.querySelector('#case').scrollWidth") <= 390


def test_the_first_screen_compares_the_models_on_one_question(pair, open_report):
    out = pair[1]
    page = open_report(out / "report.html")
    calls = pd.read_parquet(out / "predictions.parquet").merge(pd.read_parquet(out / "images.parquet"))
    right = (calls.predicted >= calls.model.map({"small": 2, "binary": 1})) == (calls.grade >= 2)
    accuracies = sorted(f"{share:.0%}" for share in right.groupby(calls.model).mean())
    said = re.search(r"referable DR \((\d+%) against (\d+%); \S+ \[.*\] points", page.inner_text(".rivals"))
    assert sorted(said.groups()) == accuracies and "exact class" not in page.inner_text(".rivals")
    assert page.locator("#outcomes tr:has(td)").count() == 14
    assert "--no-dust left it out" in page.inner_text("#outcomes")
    sampled = pd.read_parquet(out / "checked.parquet").sampled.sum()
    assert sampled < 20 and f"This rests on {sampled} photographs" in page.inner_text(".answer")
    terms = page.locator(".terms dt").all_inner_texts()
    assert len(terms) == len(set(terms)) and {"QWK:", "SD:", "Lift:", "Randomised weights:"} <= set(terms)
    for link in page.locator("nav a").all():
        assert page.locator(link.get_attribute("href")).inner_text() == link.inner_text()

    methods = (out / "export/methods.txt").read_text()
    assert "on 20 fundus photographs of 10 patients" in methods and "not tested for lens dust" in methods
    assert re.search(r"Integrated Gradients \[(\d)\] \(2 steps.*\[\1\] Sundararajan", methods, re.DOTALL)
    assert "small: shortcut tests" in (out / "export/small-tests.svg").read_text()
    assert len(pd.read_csv(out / "export/curves.csv").groupby(["model", "method", "kind"]).share.nth(6))


@pytest.mark.slow
def test_any_case_can_be_added_and_the_page_keeps_to_its_size(
    flags, small_model, tmp_path, monkeypatch, open_report
):
    out = tmp_path / "single"
    main([*flags, f"--model={small_model}", "--methods=ig", "--no-checks", f"--out={out}"])
    images = pd.read_parquet(out / "images.parquet").query("status == 'ok' and not kept")
    other = min(set(images.image_id) - set(pd.read_parquet(out / "pictured.parquet").image_id))
    page = open_report(out / "report.html")
    page.get_by_label("Search by id").fill(other)
    page.keyboard.press("Enter")
    expect(page.locator("#case-missing")).to_contain_text("fundus-audit report single --case=")

    summary = (out / "summary.json").read_bytes()
    limit = (out / "report.html").stat().st_size - 40_000
    monkeypatch.setattr(report_page, "LARGEST_PAGE", limit)
    main(["report", str(out), f"--case={other}.jpg"])
    assert (out / "report.html").stat().st_size < 1.02 * limit and (
        out / "summary.json"
    ).read_bytes() == summary
    page.reload()
    page.get_by_label("Search by id").fill(other)
    page.keyboard.press("Enter")
    expect_large(page, other)
    expect(page.locator("#case-heatmap")).to_have_value("Integrated Gradients")
    with pytest.raises(SystemExit, match=r"--case p01_lef is not in this run.*p01_left"):
        main(["report", str(out), "--case=p01_lef"])


def test_runs_line_up_in_mlflow_after_a_move_and_a_deletion(pair, flags, small_model, tmp_path):
    from mlflow import MlflowClient

    runs = shutil.copytree(pair[1].parent, tmp_path / "Moved Runs")
    command = [*flags, f"--model={small_model}", "--methods=gradcam", "--limit=10", f"--out={runs}/single"]
    main(command)
    client = MlflowClient(f"sqlite:///{runs}/mlflow.db")
    experiment = client.get_experiment_by_name("explain").experiment_id
    found = {run.info.run_name: run for run in client.search_runs([experiment])}
    assert found.keys() == {"single", "pair", "pair: small", "pair: binary"}
    summary = json.loads((runs / "pair/summary.json").read_bytes())
    (disc,) = (row for row in summary["tests"] if (row["model"], row["test"]) == ("binary", "OD"))
    binary = found["pair: binary"].data
    assert [binary.metrics[f"shortcut{end}/OD"] for end in ("", "_low", "_high")] == [
        *disc["effect"].values()
    ]
    assert (binary.tags["verdict"], binary.params["model.name"]) == (summary["verdicts"]["binary"], "binary")
    assert binary.tags["mlflow.parentRunId"] == found["pair"].info.run_id
    shared = {
        "lift/gradcam/lesions_expert",
        "accuracy/referable",
        "shortcut_high/OD",
        "reliance_low/OD_expert",
    }
    assert all(shared <= found[name].data.metrics.keys() for name in found.keys() - {"pair"})

    saved = Path(client.download_artifacts(found["pair"].info.run_id, "", str(tmp_path / "saved")))
    assert found["pair"].info.artifact_uri.startswith(runs.as_uri())
    assert all(
        (saved / name).exists() for name in ("report.html", "export/tests.csv", "export/private/cases.csv")
    )
    for folder in (runs / "single", runs / "mlflow-artifacts/explain"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    client.delete_experiment(experiment)
    main(command)
    (again,) = client.search_runs([client.get_experiment_by_name("explain 2").experiment_id])
    assert again.data.metrics == found["single"].data.metrics


@pytest.fixture
def server(monkeypatch):
    """Answers as MLflow's REST API does, and keeps each request's path and body."""
    received = []
    info = {
        "run_id": "ab",
        "experiment_id": "1",
        "artifact_uri": "mlflow-artifacts:/1/ab",
        "status": "RUNNING",
    }
    answer = {"run": {"info": info}, "experiment": {"experiment_id": "1", "lifecycle_stage": "active"}}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append((self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listening.server_port}")
        yield received
        listening.shutdown()


def test_a_server_gets_no_picture_or_id_unless_asked(pair, server, tmp_path):
    out = shutil.copytree(pair[1], tmp_path / "pair")
    (out / "export/my-notes.csv").write_text("p01_left")
    main([*pair[0][:-1], f"--out={out}"])
    names = {path.rpartition("/")[2] for path, _ in server}
    assert {"log-batch", "tests.csv", "small-lift.svg", "report-without-photographs.html"} <= names
    for path, body in server:
        links = re.findall(rb"data:([\w/+]+);base64,([\w+/=]+)", body)
        assert {kind for kind, _ in links} <= {b"text/csv", b"image/svg+xml"}
        for text in (
            path.encode(),
            re.sub(rb"base64,[\w+/=]+", b"", body),
            *(base64.b64decode(t) for _, t in links),
        ):
            assert not re.search(r"p\d\d_(left|right|broken)|onerror|<image", text.decode())

    main([*pair[0][:-1], f"--out={out}", "--log-photographs"])
    assert any(path.endswith("/report.html") and b"p01_left" in body for path, body in server)


@pytest.mark.slow
def test_the_address_of_ui_opens_on_runs_that_compare(pair, flags, small_model, browser, tmp_path):
    runs = shutil.copytree(pair[1].parent, tmp_path / "runs")
    main([*flags, f"--model={small_model}", f"--out={runs}/single"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "fundus_audit", "ui", runs, f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as ui:
        try:
            address, page = ui.stdout.readline().split()[1], browser.new_page()
            for _ in range(120):
                with suppress(OSError), urlopen(address):
                    break
                time.sleep(1)
            page.goto(address)
            expect(page.get_by_role("link", name="single", exact=True)).to_be_visible()
            with closing(sqlite3.connect(runs / "mlflow.db")) as database:
                ids = [row[0] for row in database.execute("SELECT run_uuid FROM runs WHERE name != 'pair'")]
            page.goto(f'{address.split("#")[0]}#/compare-runs?runs={json.dumps(ids)}&experiments=["1"]')
            expect(page.get_by_role("link", name="accuracy/referable")).to_be_visible()
            verdicts = page.locator("tr", has=page.get_by_text("verdict", exact=True)).locator("td")
            expect(verdicts).to_have_count(3)
            # MLflow's grid gives the metrics' names, and then their rows.
            lines = page.inner_text("body").partition("Metrics\nShow diff only\n")[2].splitlines()
            values = [float(line) for line in lines if re.fullmatch(r"NaN|[-\d.]+", line)]
            first = 3 * lines.index("accuracy/referable")
            summaries = [json.loads(path.read_bytes()) for path in runs.glob("*/summary.json")]
            rows = [row for each in summaries for row in each["screening"] if row["question"] == "referable"]
            expected = sorted(row["accuracy"]["value"] for row in rows)
            assert sorted(values[first : first + 3]) == pytest.approx(expected, abs=1e-3)
        finally:
            os.killpg(ui.pid, signal.SIGTERM)


@pytest.mark.slow
def test_cases_are_as_near_in_a_run_of_two_thousand(small_model, tmp_path, open_report):
    from fundus_audit.datasets.sample import write_sample

    eyes, out = write_sample(tmp_path / "eyes", 2000, size=192), tmp_path / "run"
    quick = ["--segmenter=none", "--score-size=96", "--ig-steps=2", "--sample=10"]
    main(["explain", f"--data={eyes}", f"--model={small_model}", *quick, f"--out={out}"])
    assert (
        not pd.read_parquet(out / "images.parquet")
        .set_index("image_id")
        .kept[disc_lifts(out, "small").idxmax()]
    )
    three_ways_in(open_report(out / "report.html"), out, "small")


@pytest.mark.slow
def test_the_page_of_all_eyepacs_is_under_20_mb(real_data, tmp_path, open_report):
    """The pictures are real, and the rows beyond them are made up."""
    data = ["--dataset=idrid-grading", "--split=test", f"--data={real_data}/idrid"]
    main(["explain", *data, "--ig-steps=4", "--max-sample=50", f"--out={tmp_path}/real"])
    inflate = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/report.py"))["inflate"]
    inflate(tmp_path / "real", tmp_path / "large", 88_702)
    main(["report", str(tmp_path / "large")])
    assert (tmp_path / "large/report.html").stat().st_size < 20_000_000
    page = open_report(tmp_path / "large/report.html", 390, 800)
    expect(page.locator("#case-count")).to_contain_text("of 88,702,")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
