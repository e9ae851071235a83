import csv
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from PIL import Image

from fundus_audit.cli import main
from fundus_audit.datasets.mask_references import Absent, Points
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.study.analysis import gather, summarise
from fundus_audit.study.database import Study
from fundus_audit.study.report import write_report
from fundus_audit.study.results import read_results

GRADING = {"seconds": 2.5, "answer": 1, "confidence": 4}
ANSWERS = {
    "annotation": {"seconds": 9, "marks": [{"region": "MA", "x": 0.5, "y": 0.5}]},
    "review": {"seconds": 3, "structures": ["OD"]},
}


def finish(client, **extra):
    """Answer every case, yielding the state before each."""
    state = client.get("state").json()
    while state["cases"]:
        yield state
        case = state["cases"][0]
        answer = ANSWERS.get(case["task"], GRADING) | extra
        state = client.post(f"cases/{case['position']}", json=answer).raise_for_status().json()


@pytest.mark.parametrize(("model", "evidence"), [("bagnet", "boxes"), ("cnn", "heatmap")])
def test_a_reader_receives_only_what_their_arm_shows(create, connect, model, evidence):
    folder = create(f"--model={model}", "--readers=other,me", "--annotate=2", "--review=2")
    list(finish(connect(folder, "other"), note="SECRET"))
    client, seen = connect(folder, "me"), set()
    allowed = {
        "H": set(),
        "H+AI": {"ai"},
        "H+XAI": {"ai", evidence},
        "annotation": {"retina"},
        "review": {"heatmap"},
    }
    for state in finish(client):
        assert set(state) == {
            "reader",
            "question",
            "evidence",
            "begun",
            "choices",
            "marks",
            "structures",
            "tasks",
            "cases",
        }
        assert "SECRET" not in json.dumps(state)
        (task,) = {case["task"] for case in state["cases"]}
        seen.add(task)
        for case in state["cases"]:
            assert set(case) == {"position", "task"} | allowed[task]
            assert set(case.get("ai", ())) <= {"prediction", "percent"}
            assert len(case.get("boxes", ())) in (0, 12)
        served = {
            (position, layer): response
            for position in range(10)
            for layer in ("photograph", "heatmap")
            if (response := client.get(f"cases/{position}/{layer}")).is_success
        }
        layers = {"photograph"} | (allowed[task] & {"heatmap"})
        assert set(served) == {(case["position"], layer) for case in state["cases"] for layer in layers}
        for response in served.values():
            assert not {"etag", "last-modified", "content-disposition"} & set(response.headers)
            assert b"SECRET" not in response.content
            assert not {"exif", "comment", "xmp"} & Image.open(io.BytesIO(response.content)).info.keys()
    assert seen == set(allowed)


def test_nothing_is_served_or_stored_without_the_token(create, connect):
    client = connect(create())
    right = str(client.base_url)
    for path in ("", "state", "static/study.js", "cases/0/photograph"):
        assert client.get(right + path).status_code == 200
        assert client.get(f"{right[:-2]}/{path}").status_code == 403
    assert client.post(f"{right[:-2]}/cases/0", json=GRADING).status_code == 403
    for path in ("/", "/docs", "/openapi.json", "/study.sqlite", "/static/study.js", "/pictures/0.jpg"):
        assert client.get(client.base_url.join(path)).status_code in (403, 404)
    assert client.get("static/..%2Fserver.py").status_code == 404
    assert client.get("state").json()["cases"][0]["position"] == 0


def test_a_double_submit_counts_once_and_the_first_answer_stands(create, connect):
    folder = create()
    client = connect(folder)
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda _: client.post("cases/0", json=GRADING), range(6)))
    assert {reply.json()["cases"][0]["position"] for reply in replies} == {1}
    assert client.post("cases/0", json=GRADING | {"answer": 0}).status_code == 409
    assert read_results(folder).gradings["answer"].tolist() == [1]


def test_an_answer_that_does_not_fit_is_refused(create, connect):
    client = connect(create())
    for change in ({"answer": 2}, {"confidence": 6}, {"seconds": 0}, {"marks": []}, {"note": "x" * 2001}):
        assert client.post("cases/0", json=GRADING | change).status_code == 422
    assert client.post("cases/0", content=b"{").status_code == 422
    assert client.post("cases/0", content=b" " * 1_000_001).status_code == 413
    for position in (1, -1, 10**30):
        assert client.post(f"cases/{position}", json=GRADING).status_code == 404
    assert client.get("state").json()["tasks"][0]["done"] == 0


def test_every_acknowledged_answer_survives_a_kill(create, serve):
    folder = create("--readers=a,b,c,d", "--grades=0,1,2")
    server, links = serve(folder)
    assert links["a"].startswith("http://127.0.0.1:")
    acknowledged, busy = set(), threading.Event()

    def read(reader):
        with (
            httpx.Client(base_url=links[reader], trust_env=False) as client,
            pytest.raises(httpx.TransportError),
        ):
            for position in range(18):
                client.post(f"cases/{position}", json=GRADING).raise_for_status()
                acknowledged.add((reader, position))
                if len(acknowledged) >= 12:
                    busy.set()
            server.wait()
            client.get("state")

    with ThreadPoolExecutor(4) as threads:
        readers = threads.map(read, links)
        busy.wait(60)
        server.kill()
        list(readers)
    _, links = serve(folder)
    stored = read_results(folder).gradings
    assert len(acknowledged) >= 12
    assert acknowledged <= set(zip(stored["reader"], stored["position"], strict=True))
    tasks = httpx.get(links["a"] + "state", trust_env=False).json()["tasks"]
    assert sum(task["done"] for task in tasks) == (stored["reader"] == "a").sum()


def test_the_export_keeps_text_and_analyses_like_the_study(create, connect, tmp_path):
    names = ["=1+1", "<b>ann</b>"]
    folder = create(f"--readers={','.join(names)}", "--annotate=2", "--review=2")
    for name in names:
        list(finish(connect(folder, name), note="@SUM(A1)"))
    main(["study", "export", str(folder), f"--out={tmp_path / 'csv'}"])
    for file in ("gradings.csv", "marks.csv", "reviews.csv"):
        rows = list(csv.DictReader((tmp_path / "csv" / file).read_text("utf-8-sig").splitlines()))
        assert {(row["reader"], row["note"]) for row in rows} == {
            (n, "'@SUM(A1)") for n in ("'=1+1", names[1])
        }

    direct = summarise(read_results(folder))
    exported = summarise(gather(tmp_path / "csv/gradings.csv", None, tmp_path / "csv/marks.csv", ()))
    assert exported["grading"] == direct["grading"]
    assert exported["annotation"]["dice"][0]["dice"] == direct["annotation"]["dice"][0]["dice"]
    write_report(direct, tmp_path / "report.html")
    assert "<b>ann" not in (tmp_path / "report.html").read_text("utf-8")
    assert set(read_results(folder, ["=1+1"]).gradings["reader"]) == {names[1]}


def test_exported_points_tell_explain_present_from_absent_from_not_annotated(create, connect, run, tmp_path):
    folder = create("--arms=none", "--annotate=3")
    client = connect(folder)
    client.post("cases/0", json=ANSWERS["annotation"])
    client.post("cases/1", json={"seconds": 1, "marks": [{"region": "artefact", "x": 1, "y": 1}]})
    main(["study", "export", str(folder), f"--out={tmp_path / 'csv'}"])
    settings = DataSettings(data=run.parent / "photographs", points=tmp_path / "csv/points-union.csv")
    masks = {record.image_id: record.masks for record in read_dataset(settings).records if record.masks}
    marked, clear = read_results(folder).marks["image_id"]
    assert isinstance(masks[marked]["MA"], Points)
    assert masks[marked].pop("MA").points[0] == pytest.approx((480, 300), abs=1)
    absent = dict.fromkeys(["HE", "EX", "SE"], Absent())
    assert masks == {marked: absent, clear: absent | {"MA": Absent()}}


def test_reviews_give_counts_and_kappa_for_each_source_of_masks(create, connect):
    folder = create("--model=cnn", "--arms=none", "--review=24")
    client = connect(folder)
    with Study(folder) as study:
        grades = study.rows("SELECT position, grade FROM trials JOIN cases USING (number) ORDER BY position")
    for position, grade in grades:
        client.post(f"cases/{position}", json={"seconds": 1, "structures": ["MA"] if grade else ["OD", "MC"]})
    review = summarise(read_results(folder))["review"]
    counts = [(row["photographs"], row["counts"]["MA"], row["counts"]["OD"]) for row in review["highlighted"]]
    assert counts == [(24, 16, 8), (4, 0, 4), (4, 0, 4), *[(4, 4, 0)] * 4]
    assert {row["mask_source"]: row["structures"] for row in review["kappa"] if row["grade"] is None} == {
        "expert": {"MA": {"kappa": 1, "n": 16}},
        "predicted": {"MA": {"kappa": None, "n": 24}},
    }
