import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_audit.datasets.tables import read_table
from fundus_models.errors import InputError

CLEAN = {"007": 2, "b é": 0}


@pytest.fixture
def two(mini):
    mini.photographs("007.JPG", "b é.png")
    return mini


@pytest.mark.parametrize(
    "text",
    [
        "image,grade\n007,2\nb é,0\n",
        "\ufeffImage name,Retinopathy grade ,,,\r\n007,2,,,\r\n,,,,\r\n\r\nb é,0,,,\r\n",
        "\uff49\uff44,grade\n007,2.00E+00\nb é,0E+00\n",
        "IMAGE_ID;Level\n7;2,0\nB É.PNG;0,0",
        "Image\n\nClinic A, spring\nfile\tDR grade\n007.jpeg\tModerate NPDR\nb e\u0301\tNo DR\n",
        'sep=;\nid;image;notes;grade\n1;"007";"a;b\nc";2.0\n2;b é;;0\n',
        ",image,grade\n0,7.0, 2\n1,C:\\scans\\b é.png, 0\n",
        "image,grade\r007,2 - Moderate\rimage,grade\rb é,0 (none)\r",
    ],
)
def test_ordinary_variants_read_like_the_clean_table(two, text):
    two.text("labels.csv", text)
    assert two.grades() == CLEAN
    assert not two.notes


def test_other_encodings_are_never_misread(two):
    two.path("labels.csv").write_bytes("Clinique Générale\nimage,grade\n007,2\n".encode("cp1252"))
    assert two.grades() == {"007": 2, "b é": None}
    for encoding in ("cp1252", "utf-16"):
        two.path("labels.csv").write_bytes("image,grade\n007,2\nb é,0\n".encode(encoding))
        with pytest.raises(InputError, match="CSV UTF-8"):
            two.read()


def test_a_workbook_with_a_cover_sheet(two):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Grades"], [], [None, "Image", "Grade"], [None, 7, 2.0], [None, "b é", 0]):
        sheet.append(row)
    book.save(two.path("labels.xlsx"))
    assert two.grades() == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,grade\n007,5", "labels.csv, row 2: grade is '5'"),
        ("image,grade\n007,-1", "row 2: grade is '-1'"),
        ("image,grade\n007,1.5", "row 2: grade"),
        ("image,grade\n007,3 - mild", "row 2: grade"),
        ("image,grade\n007,2\n\n7.jpg,3", "row 4: 7.jpg has other labels in row 2"),
        ("image,grade\n,2", "row 2: the image's name is blank"),
        ("image,grade\n007,2,0", "row 2: it has more cells"),
        ("image,grade,Grade\n007,2,3", "two columns are headed"),
        ('image,grade,note\n007,2,"open\nb é,0,x\n', "open quote"),
        ("007,2\nb é,0", "needs a header row"),
        ("image,reader 1\n007,2", "--grade-column"),
        ("image,grade\nother,2", "No row of"),
        ("image,grade\n", "no rows"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cause(two, text, message):
    two.text("labels.csv", text)
    with pytest.raises(InputError, match=message):
        two.read()


def test_a_named_grade_column(two):
    two.text("labels.csv", "image,grade,reader 1\n007,0,2\nb é,1,0")
    assert two.grades(grade_column="Reader 1") == CLEAN


def test_every_mismatch_is_reported(two):
    two.text("labels.csv", "image,grade,quality\n007,,fair\n007,,fair\ngone,1,good")
    assert two.grades() == {"007": None, "b é": None}
    for note in (
        "is missing (1): gone",
        "no row in labels.csv (1): b é",
        "repeat an earlier one (1)",
        "ungradable",
        "quality column",
    ):
        assert note in two.notes


def test_patient_eye_and_split_columns(two):
    two.text("labels.csv", "image,Patient ID,Laterality,Set,DME\n007,p,OD,Training,1\nb é,p,L,val,0")
    first, second = two.read().values()
    assert (first.patient, first.eye, first.split, first.labels) == ("p", "right", "train", {"edema": 1})
    assert (second.eye, second.split) == ("left", "validation")
    assert "more than one split (1): p" in two.notes


def test_namesakes_need_their_folder_or_split(mini):
    mini.photographs("train/a.jpg", "test/a.jpg", "test/7.jpg", "test/007.jpg")
    mini.text("labels.csv", "image,grade,split\ntrain/a,1,\na,3,test\n007,2,\n7,4,")
    assert mini.grades() == {"train/a": 1, "test/a": 3, "test/007": 2, "test/7": 4}
    mini.text("labels.csv", "image,grade\na,2")
    assert mini.grades(split="train") == {"train/a": 2}
    with pytest.raises(InputError, match="could be test/a or train/a"):
        mini.read()


def test_a_label_for_another_folder_is_not_borrowed(mini):
    mini.photographs("train/a.jpg", "train/b.jpg")
    mini.text("labels.csv", "image,grade\ntest/a.jpg,1\ntrain/b.jpg,2")
    assert mini.grades() == {"train/a": None, "train/b": 2}


def test_kaggles_sample_submission_is_queried_and_its_solution_accepted(mini):
    mini.photographs("test/1_left.jpeg")
    rows = "".join(f"{patient}_left,0\n" for patient in range(2, 1200))
    with pytest.raises(InputError, match="sample submission"):
        mini.read("eyepacs", labels=mini.text("sampleSubmission.csv", f"image,level\n1_left,0\n{rows}"))
    mini.text("retinopathy_solution.csv", "image,level,Usage\r\n1_left,3,Private\r\n")
    assert mini.grades("eyepacs") == {"eyepacs/test/1_left": 3}


@given(
    st.lists(st.text('abé眼 ,;\t"|', min_size=1).map(lambda text: f"x{text}x"), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
)
def test_whatever_the_csv_module_writes_reads_back(tmp_path_factory, names, separator):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("name", "n"), *((name, 1) for name in names)])
    assert [row["name"] for row in read_table(path, {"name": (), "n": ()})] == names
