import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from fundus_audit.cli import main
from fundus_audit.study.results import read_results

expect.set_options(timeout=30_000)


@pytest.fixture
def open_page(browser):
    faults = []

    def visit(link, width=1280, height=720, density=1):
        page = browser.new_page(viewport={"width": width, "height": height}, device_scale_factor=density)
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(link)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def reach(page, title, count):
    """Wait for a case, passing the task's cover page if it is the first."""
    if count.startswith("1 "):
        expect(page.get_by_role("heading", name=title, exact=True)).to_be_visible()
        press(page, "Enter")
    expect(page.locator("header")).to_have_text(f"{title}{count}")
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def screen(page):
    return np.asarray(Image.open(io.BytesIO(page.screenshot(scale="css"))).convert("RGB"), float)


@pytest.mark.parametrize(("model", "window"), [("bagnet", (1440, 900, 1)), ("cnn", (820, 640, 2))])
def test_a_reader_completes_every_task(create, serve, open_page, spot, tmp_path, model, window):
    name = "<img src=x onerror=fail()>"
    folder = create(f"--model={model}", f"--readers={name}", "--annotate=2", "--review=1")
    page = open_page(serve(folder)[1][name], *window)
    expect(page.locator("#reader")).to_have_text(name)

    for title in ("Grading on your own", "Grading with AI", "Grading with AI evidence"):
        reach(page, title, "1 of 2")
        expect(page.locator("#ai")).to_be_visible(visible="AI" in title)
        if "evidence" in title and model == "bagnet":
            red, green, blue = (pixels := screen(page)[:, :-300]).transpose(2, 0, 1)
            outline = np.argwhere((red < 100) & (green > 150) & (blue > 150))[:, ::-1]
            assert (outline.min(axis=0) + outline.max(axis=0) + 1) / 2 == pytest.approx(spot(pixels), abs=2)
        press(page, "w", "Enter", "4", "Enter")  # the first Enter comes too early to count
        reach(page, title, "2 of 2")
        for label in ("No DR", "2", "Save and next"):
            page.get_by_role("button", name=label, exact=label != "Save and next").click()

    # The spot is found on the screen, so its place in the export tests the whole chain of frames.
    reach(page, "Marking lesions", "1 of 2")
    page.mouse.move(window[0] - 1, 0)
    x, y = spot(screen(page)[:, :-300])
    page.mouse.click(x - 60, y)
    press(page, "z", "2")
    page.mouse.click(x, y)
    page.mouse.click(x, y + 60)
    page.mouse.click(x + 3, y + 60, button="right")
    page.get_by_label("Note").fill("=1 w")
    page.reload()
    reach(page, "Marking lesions", "1 of 2")
    press(page, "Enter")
    reach(page, "Marking lesions", "2 of 2")
    press(page, "Enter", "0", "Enter")
    reach(page, "Reviewing heatmaps", "1 of 1")
    press(page, "1", "7", "2", "2", "Enter")
    expect(page.get_by_role("heading", name="All done")).to_be_visible()

    main(["study", "export", str(folder), f"--out={tmp_path}"])
    gradings, marks, reviews = (pd.read_csv(tmp_path / f"{n}.csv") for n in ("gradings", "marks", "reviews"))
    assert gradings[["arm", "answer", "confidence"]].to_numpy().tolist() == [
        [arm, *answer] for arm in ("H", "H+AI", "H+XAI") for answer in ((1, 4), (0, 2))
    ]
    assert marks["region"].fillna("").tolist() == ["HE", ""]
    assert marks.loc[0, ["x", "y"]].tolist() == pytest.approx([610, 220], abs=1.5)
    assert marks.loc[0, ["note", "interrupted"]].tolist() == ["'=1 w", True]
    assert reviews.loc[0, ["MA", "HE", "OD", "MC"]].tolist() == [1, 0, 1, 0]


def test_the_clock_counts_only_looking_and_a_failed_save_is_retried(create, serve, open_page):
    folder = create("--arms=H")
    page = open_page(serve(folder)[1]["ann"])
    page.evaluate("() => { window.now = 0; performance.now = () => window.now }")
    page.evaluate("now += 50000")  # reading the instructions
    with page.expect_request("**/cases/1/photograph"):  # the next case, before this one is answered
        reach(page, "Grading on your own", "1 of 2")
    page.evaluate("now += 3000")
    press(page, "q", "p")
    expect(page.locator("#picture")).to_be_hidden()
    page.evaluate("now += 60000")
    reach(page, "Grading on your own", "1 of 2")
    page.evaluate("now += 4000")
    page.context.set_offline(True)
    press(page, "5", "Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.evaluate("now += 9000")
    page.context.set_offline(False)
    press(page, "Enter")
    reach(page, "Grading on your own", "2 of 2")
    stored = read_results(folder).gradings[["seconds", "interrupted", "answer", "confidence"]]
    assert stored.to_numpy().tolist() == [[7, True, 0, 5]]
