import json
import runpy
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from selenium.webdriver import Keys

from fundus_audit.cli import main
from fundus_audit.study.results import read_results

reading = runpy.run_path(str(Path(__file__).with_name("reading.py")))
Reader, Network, start_browser = (reading[name] for name in ("Reader", "Network", "start_browser"))
ENTER, SPOT = Keys.ENTER, [610, 220]
ARMS = ("Grading on your own", "Grading with AI", "Grading with AI evidence")


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def driver(request):
    with start_browser(request.param) as started:
        yield started


def exported(folder, out):
    main(["study", "export", str(folder), f"--out={out}"])
    return {file.stem: pd.read_csv(file) for file in out.glob("*.csv")}


def aim(reader, offset):
    """An arrow moves the cursor 12 px, or with Shift 1 px."""
    for pixels, (back, forward) in zip(offset, ((Keys.LEFT, Keys.RIGHT), (Keys.UP, Keys.DOWN)), strict=True):
        long, short = divmod(abs(round(pixels)), 12)
        arrow = forward if pixels > 0 else back
        reader.press(*arrow * long)
        reader.press(*arrow * short, holding=Keys.SHIFT)


def test_a_whole_study_by_keyboard(driver, create, serve, spot, tmp_path):
    name = "<img src=x onerror=fail()>"
    folder = create(f"--readers={name}", "--annotate=2", "--review=1", "--wrong=0")
    reader = Reader(driver, serve(folder)[1][name])
    for words in (name, "DR means any diabetic retinopathy", "A save is final", "Start with a practice case"):
        reader.sees(words)
    reader.press(ENTER)
    reader.sees("Practice, not counted")
    reader.press("q", "1", ENTER, ENTER)  # The second Enter must not pass the cover.
    for title in ARMS:
        reader.sees(f"{title} For each photograph")
        reader.press(ENTER)
        reader.sees(f"{title} 1 of 1")
        assert ("The AI suggests" in reader.js("document.body.innerText")) == ("AI" in title)
        # Enter on the focused button picks DR, and in the note only leaves it. Neither saves.
        reader.press("q", "4", Keys.TAB, Keys.TAB, ENTER, *Keys.TAB * 6, "q", ENTER, ENTER)
        reader.sees(f"{title} 1 of 1")
        reader.press(ENTER, ENTER)

    reader.sees("Marking lesions Choose a kind")
    reader.press(Keys.TAB, ENTER)
    reader.sees("Marking lesions 1 of 2")
    pixels = reader.picture()
    offset = spot(pixels) - np.divide(pixels.shape[1::-1], 2)
    aim(reader, offset - (60, 0))
    reader.press(Keys.SPACE, Keys.SPACE)  # a stray mark, once
    reader.sees("Microaneurysm (1)")
    aim(reader, (60, 0))
    green = (reader.picture()[..., 1] > 150) & (reader.picture()[..., 2] < 40)
    assert green.sum() > 5 * ((pixels[..., 1] > 150) & (pixels[..., 2] < 40)).sum(), "the lens is on the spot"
    reader.press("2", "+", "+", Keys.SPACE, "n", Keys.DELETE, "z", "p")
    reader.sees("Carry on")
    reader.press(ENTER)
    reader.sees("Microaneurysm (1)")
    reader.press("y", ENTER)
    reader.sees("Marking lesions 2 of 2")
    reader.press(ENTER)
    # The key of 0 on AZERTY, and of G on a Russian layout.
    for key in ({"key": "à", "code": "Digit0"}, {"key": "\N{CYRILLIC SMALL LETTER PE}", "code": "KeyG"}):
        event = f"new KeyboardEvent('keydown', {json.dumps(key | {'bubbles': True})})"
        reader.js(f"document.activeElement.dispatchEvent({event})")
    grey = reader.picture()
    assert grey[len(grey) // 2, grey.shape[1] // 3] == pytest.approx([80] * 3, abs=3)
    reader.press("g", ENTER)
    reader.sees("Reviewing heatmaps Tick")
    reader.press(Keys.TAB, ENTER)
    reader.sees("Reviewing heatmaps 1 of 1")
    reader.press("1", "7", "7", ENTER)
    reader.sees("All done")

    tables = exported(folder, tmp_path)
    columns = ["arm", "answer", "confidence", "note", "interrupted"]
    assert tables["gradings"][columns].to_numpy().tolist() == [
        [a, 1, 4, "q", False] for a in ("H", "H+AI", "H+XAI")
    ]
    assert tables["marks"]["region"].fillna("").tolist() == ["HE", ""]
    assert tables["marks"].loc[0, ["x", "y"]].tolist() == pytest.approx(SPOT, abs=1.5)
    assert tables["marks"]["interrupted"].tolist() == [True, False]
    assert tables["reviews"].loc[0, ["MA", "HE", "OD", "MC"]].tolist() == [1, 0, 1, 0]


def test_a_whole_study_by_touch(driver, create, serve, spot, tmp_path):
    folder = create("--model=cnn", "--arms=H+XAI", "--wrong=0", "--annotate=2", "--review=1")
    reader = Reader(driver, serve(folder)[1]["ann"], (820, 1180))
    reader.sees("Start with a practice case")
    reader.tap("touch", "Start without")
    reader.sees("where it found signs of disease")
    pixels = reader.picture()
    assert (pixels.sum(axis=2) > 60).any(axis=0).sum() > 770
    assert pixels[len(pixels) // 2, 200] == pytest.approx([170, 80, 40], abs=4), "it opens in colour"
    for label in ("No DR", "2", "Save"):
        reader.tap("touch", label)

    reader.sees("Marking lesions Choose a kind")
    reader.tap("touch", "Start without", times=2)
    reader.sees("Marking lesions 1 of 2")
    before = reader.picture()
    middle = spot(before)
    reader.point(
        "touch",
        *(
            [
                np.add(middle, (side * 30, 0)),
                "down",
                np.add(middle, (side * 60, 0)),
                np.add(middle, (side * 90, 0)),
                "up",
            ]
            for side in (-1, 1)
        ),
    )
    reader.point("touch", [(300, 300), "down", (320, 330), (340, 380), "up"])
    after = reader.picture()
    assert spot(after) == pytest.approx(np.add(middle, (40, 80)), abs=12)
    assert (after[..., 1] > 150).sum() == pytest.approx(9 * (before[..., 1] > 150).sum(), rel=0.15)
    assert "Microaneurysm (" not in reader.js("document.body.innerText")
    target, stray = spot(after), np.array([200, 500])
    for place, label in ((stray, "Microaneurysm (1)"), (np.add(stray, (100, 0)), "Microaneurysm (2)")):
        reader.tap("touch", place)
        reader.sees(label)
    reader.tap("touch", np.add(stray, (100, 0)))
    reader.tap("touch", "Erase")
    reader.tap("touch", stray)
    reader.point("touch", [stray, "down", np.add(stray, (30, 30)), target, "up"])
    reader.tap("touch", "Save")

    reader.sees("Marking lesions 2 of 2")
    target = spot(reader.picture())
    reader.tap("touch", (6, 400))
    reader.sees("outside the retina")
    reader.tap("touch", "Hard exudate")
    reader.point("touch", [np.add(target, (-50, 60)), "down", 0.7, np.add(target, (-20, 20)), target, "up"])
    reader.tap("touch", "Save")
    reader.sees("Reviewing heatmaps Tick")
    reader.tap("touch", "Start with a practice")
    reader.sees("Practice, not counted")
    for label in ("Macula", "Save"):
        reader.tap("touch", label)
    reader.sees("That was practice")
    reader.tap("touch", "Start")
    reader.sees("Reviewing heatmaps 1 of 1")
    reader.tap("touch", "Optic disc", times=2)
    reader.tap("touch", "Save")
    reader.sees("All done")

    tables = exported(folder, tmp_path)
    assert tables["gradings"][["answer", "confidence"]].to_numpy().tolist() == [[0, 2]]
    assert tables["marks"]["region"].tolist() == ["MA", "EX"]
    assert tables["marks"][["x", "y"]].to_numpy() == pytest.approx(np.array([SPOT, SPOT]), abs=2)
    assert tables["reviews"][["OD", "MC"]].to_numpy().tolist() == [[1, 0]]


def test_a_mouse_marks_only_where_it_means_to(driver, create, serve, spot, tmp_path):
    folder = create("--arms=H+XAI", "--wrong=0", "--annotate=1")
    reader = Reader(driver, serve(folder)[1]["ann"])
    reader.sees("Start with a practice case")
    reader.tap("mouse", "Start without")
    reader.sees("The boxes show")
    reader.point("mouse", [(1270, 5)])
    red, green, blue = (pixels := reader.picture()).transpose(2, 0, 1)
    box = np.argwhere((red < 100) & (green > 150) & (blue > 150))[:, ::-1]
    target = spot(pixels)
    assert (box.min(axis=0) + box.max(axis=0) + 1) / 2 == pytest.approx(target, abs=2)
    for label in ("DR", "5"):
        reader.tap("mouse", label)
    reader.press(ENTER)
    reader.sees("Marking lesions Choose a kind")
    reader.tap("mouse", "Start without", times=2)
    reader.sees("Marking lesions 1 of 1")
    reader.tap("mouse", target, times=2)
    reader.tap("mouse", np.add(target, (0, 80)))
    reader.point("mouse", [np.add(target, (2, 80)), "down", "up"], button=2)
    for _ in range(2):  # The second Enter is on a button that can do no more.
        reader.tap("mouse", "Undo")
        reader.press(ENTER)
    reader.tap("mouse", "Redo")
    reader.sees("Microaneurysm (1)")
    reader.tap("mouse", "Save", times=2)
    reader.sees("All done")
    assert exported(folder, tmp_path)["marks"][["x", "y"]].to_numpy() == pytest.approx(
        np.array([SPOT]), abs=1.5
    )


def test_a_failing_network_or_server_leaves_one_right_answer_and_its_time(driver, create, serve):
    folder = create("--arms=H", "--right=3", "--wrong=2")
    server, links = serve(folder)
    reader = Reader(driver, (network := Network(links["ann"])).link)
    reader.sees("Start with a practice case")
    reader.tap("mouse", "Start without")
    reader.sees("1 of 5")
    network.fault = "hang"
    reader.press("w", "1", ENTER)
    reader.sees("Saving", busy=True)
    network.fault, ends = None, [0, reader.js("looked()")]
    for number, fault in enumerate(("cut", "lost reply", "502", "killed"), 2):
        reader.sees(f"{number} of 5")
        reader.press("w")
        if fault == "killed":
            server.kill()
        else:
            network.fault = fault
        reader.sees("Your latest work is not saved yet")
        reader.press(str(number), ENTER)
        reader.sees("Your answer is not saved yet")
        assert "Gateway" not in reader.js("document.body.innerText")
        ends.append(reader.js("looked()"))
        if fault == "killed":
            network.target = type(network.target)(serve(folder)[1]["ann"])
        network.fault = None
        reader.press(ENTER)
    reader.sees("All done")
    gradings = read_results(folder).gradings
    assert gradings[["answer", "confidence", "interrupted"]].to_numpy().tolist() == [
        [1, n, False] for n in range(1, 6)
    ]
    assert gradings["seconds"].tolist() == pytest.approx(np.diff(ends), abs=0.3)
    network.shutdown()


@pytest.mark.slow
def test_a_second_window_and_a_second_browser_carry_on_with_the_marks_and_the_time(
    driver, create, serve, spot
):
    folder = create("--arms=none", "--annotate=1")
    link = serve(folder)[1]["ann"]
    first, first_window = Reader(driver, link), driver.current_window_handle
    first.sees("Start with a practice case")
    first.tap("mouse", "Start without")
    first.sees("1 of 1")
    first.tap("mouse", target := spot(first.picture()))
    driver.switch_to.new_window("window")
    second = Reader(driver, (network := Network(link)).link)
    second.sees("Carry on")
    second.press(ENTER)
    second.sees("Microaneurysm (1)")
    second.tap("mouse", np.add(target, (0, 80)))
    time.sleep(1)
    network.fault, looked = "cut", second.js("looked()")  # As in a crash, it has no last word.
    driver.close()
    driver.switch_to.window(first_window)
    first.sees("Carry on")
    looked += first.js("looked()")

    with start_browser("chromium") as other:
        third = Reader(other, link)
        third.sees("Carry on")
        third.press(ENTER)
        third.sees("Microaneurysm (2)")
        third.press("z", ENTER)
        third.sees("All done")
        looked += third.js("looked()")
    first.press(ENTER)
    first.sees("All done")
    (mark,) = read_results(folder).marks.itertuples()
    assert [mark.x, mark.y] == pytest.approx(SPOT, abs=1.5) and mark.interrupted
    assert mark.seconds == pytest.approx(looked, abs=0.5)
    network.shutdown()
