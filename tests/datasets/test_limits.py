"""Large inputs, small inputs that stand for large ones, and the faults of paths and disks."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from fundus_audit.cli import main
from fundus_audit.datasets import names, tables
from fundus_audit.datasets.record import ImageRecord
from fundus_audit.yaml_files import read_yaml
from fundus_models.errors import InputError


@pytest.mark.parametrize("pattern", ["P{}/left", "P{}/visit1/left"])
def test_a_name_is_compared_with_few_of_its_namesakes(monkeypatch, pattern):
    ids = [pattern.format(number) for number in range(500)]
    index, compared = names.NameIndex([ImageRecord(name, f"/data/{name}.jpg", name) for name in ids]), []
    enclosing = names._enclosing
    monkeypatch.setattr(names, "_enclosing", lambda record: compared.append(record) or enclosing(record))
    assert [index.find(f"export/{name}.JPG", "") for name in ids] == list(range(500))
    assert {index.find(pattern.format(f"gone{number}"), "") for number in range(500)} == {None}
    assert len(compared) <= 3 * len(ids)


def test_a_far_cell_costs_nothing_or_is_refused(mini):
    mini.files("a.jpg")
    book = openpyxl.Workbook()
    book.active.append(["image", "grade"])
    book.active.append(["a", 2])
    book.active["Z1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(mini.path("labels.xlsx"))
    assert mini.grades() == {"a": 2}
    book.active["XFD1048576" if sys.platform == "darwin" else "CA1048576"] = "stray"
    book.save(mini.path("labels.xlsx"))
    with pytest.raises(InputError, match="limit of 1 GB"):
        mini.read()


def test_a_file_that_is_no_workbook(mini):
    mini.files("a.jpg", "labels.xls")
    with pytest.raises(InputError, match="cannot be opened as a workbook"):
        mini.read()


def test_a_wide_header_over_short_rows_is_refused(mini, monkeypatch):
    monkeypatch.setattr(tables, "MOST_CELLS", 1000)
    mini.files("a.jpg")
    mini.text("labels.csv", "image,grade" + "," * 100 + "\na,2" * 20)
    with pytest.raises(InputError, match="limit of 1,000 cells"):
        mini.read()


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000 + "]" * 5000,
        "a: &a [*a]",
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
        "a: 2024-13-45",
    ],
    ids=["deep", "circular", "doubling", "date"],
)
def test_yaml_past_the_limits_is_refused(mini, text):
    with pytest.raises(InputError, match="not valid YAML"):
        read_yaml(mini.text("config.yaml", text))


def test_a_link_to_itself(mini):
    mini.files("a.jpg")
    for name in ("loop", "loop.jpg"):
        mini.path(name).symlink_to(name)
    assert list(mini.read()) == ["a", "loop"] and "will fail (1): loop.jpg" in mini.notes
    for flag in ("labels", "masks", "splits", "points"):
        with pytest.raises(InputError, match="Check the path"):
            mini.read(**{flag: mini.root / "loop"})
    with pytest.raises(SystemExit, match="Choose another --out"):
        main(["check-data", f"--data={mini.root}", f"--out={mini.root}/loop"])


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_out(mini, tmp_path):
    mini.photographs("a.jpg")
    (tmp_path / "out").mkdir(0o555)
    with pytest.raises(SystemExit, match=r"Cannot write to .*Choose another --out"):
        main(["check-data", f"--data={mini.root}", f"--out={tmp_path}/out"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            PermissionError(errno.EACCES, "Permission denied", "out/findings.csv"),
            "out/findings.csv: Permission",
        ),
        (OSError(errno.EROFS, "Read-only file system", "out"), "Read-only"),
        (OSError(errno.ENOSPC, "full"), "the disk is full"),
        (RuntimeError("I/O error: No space left on device (os error 28)"), "the disk is full"),
    ],
)
def test_a_fault_of_the_disk_is_one_message(mini, tmp_path, monkeypatch, fault, message):
    def fail(*_):
        raise fault

    mini.files("a.jpg")
    monkeypatch.setattr("fundus_audit.check_data.write_csv", fail)
    with pytest.raises(SystemExit, match=message):
        main(["check-data", f"--data={mini.root}", f"--out={tmp_path}/out"])


@pytest.mark.slow
def test_ray_starts_under_a_long_tmpdir_and_keeps_its_files_there(tmp_path):
    (folder := Path(tmp_path, "long" * 20)).mkdir()
    script = (
        "from fundus_audit.engine.cluster.session import ray, ray_session\n"
        "with ray_session(): assert ray.get(ray.remote(lambda: 7).remote()) == 7"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(folder)}, check=True)
    assert list(folder.glob("ray/session_2*"))
