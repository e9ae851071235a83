"""Which sheet and columns of a label table are read."""

import shutil
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_audit.datasets.labels import attach_label_table
from fundus_audit.datasets.record import Dataset, ImageRecord
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.study.outside_tables import read_gradings
from fundus_models.errors import InputError

CLEAN = {"a": 0, "b": 1, "c": 3}
EYES = {"1_left": 0, "1_right": 2, "2_left": 4, "2_right": None}


@pytest.fixture
def three(mini):
    mini.files("a.jpg", "b.jpg", "c.jpg")
    return mini


def table(**columns):
    rows = zip("abc", *columns.values(), strict=True)
    return "\n".join(",".join(map(str, row)) for row in [("image", *columns), *rows])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for line in text.splitlines():
            sheet.append(line.split(","))
    book.save(path)
    return book


@pytest.mark.parametrize(
    ("first", "second"),
    [("DR", "label"), ("grade", "adjudicated_dr_grade"), ("grade", "final_grade"), ("level", "DR grade 2")],
)
def test_rival_grade_columns_stop_until_one_is_named(three, first, second):
    three.text("labels.csv", table(**{first: "023", second: "013"}))
    with pytest.raises(InputError, match=f"row 3: `{first}` differs from `{second}`.*--grade-column"):
        three.read()
    assert three.grades(grade_column=second) == CLEAN
    assert f"grade from `{second}`" in three.readings


@pytest.mark.parametrize(
    "others",
    [
        {"diagnosis": ["no DR", "mild", "severe"]},
        {"diagnosis": ["cataract", "drusen", "normal"]},
        {"DR": "011"},
        {"label": "001"},
        {"referable": "101"},
        {"DME grade": "120", "predicted_grade": "114", "VA_left": "123", "VA_right": "321"},
    ],
)
def test_a_copy_a_summary_or_another_subject_is_no_rival(three, others):
    three.text("labels.csv", table(**others, **{"DR severity": "013"}))
    assert three.grades() == CLEAN
    assert three.read()["c"].columns == {"image": "c", "DR severity": "3"} | {
        k: v[2] for k, v in others.items()
    }


@pytest.mark.parametrize("header", ["final_grade", "FinalGrade", "consensus", "Befund"])
def test_an_unknown_grade_column_is_never_passed_over(three, header):
    three.text("labels.csv", table(patient="pqr", **{header: "013"}))
    with pytest.raises(InputError, match=f"may be in `{header}`.*--grade-column"):
        three.read()
    assert three.grades(grade_column=header) == CLEAN
    assert set(three.grades(grade_column="none").values()) == {None} and not three.notes


def test_two_columns_of_zeros_and_ones_are_rivals(three):
    three.text("labels.csv", table(DR="011", referable="001"))
    with pytest.raises(InputError, match="`DR` differs from `referable`"):
        three.read()


def test_a_table_without_grades_says_what_it_passed_over(three):
    three.text("labels.csv", table(patient="pqr", site="xyz"))
    assert three.read()["b"].patient == "q"
    assert "gave no grades. If one of `site` holds them" in three.notes


def test_rival_patient_and_image_columns(three):
    three.text("labels.csv", table(grade="013", patient="ppq", subject="778"))
    assert len(three.patients()) == 2
    three.text("labels.csv", table(grade="013", patient="ppq", subject="788"))
    with pytest.raises(InputError, match="--patient-column"):
        three.read()
    assert three.patients(patient_column="subject") == {"7": ["a"], "8": ["b", "c"]}
    three.text("labels.csv", table(grade="310", filename="cba"))
    with pytest.raises(InputError, match="--image-column"):
        three.read()
    assert three.grades(image_column="filename") == CLEAN


def test_row_numbers_are_not_taken_for_photographs(mini):
    mini.files("1.jpg", "2.jpg")
    mini.text("labels.csv", "id,photo,grade\n1,2.jpg,4\n2,1.jpg,0")
    assert mini.grades() == {"1": 0, "2": 4}
    mini.text("labels.csv", "image_id,filename,grade\n81,2.jpg,4\n82,1.jpg,0")
    assert mini.grades() == {"1": 0, "2": 4}


def test_rival_sheets_stop_until_one_is_named(three):
    path = three.path("labels.xlsx")
    sheets = {"Patients": table(patient="pqr", eye="LLR"), "Final": table(grade="013")}
    workbook(path, **sheets)
    assert three.grades() == CLEAN and "Read sheet `Final` of labels.xlsx" in three.readings
    book = workbook(path, Draft=table(grade="444", eye="LLR"), **sheets)
    with pytest.raises(InputError, match=r"`Draft`, `Final`.*--sheet"):
        three.read()
    assert three.grades(sheet="final") == CLEAN
    with pytest.raises(InputError, match="Choose --sheet from Sheet, Draft, Patients, Final"):
        three.read(sheet="Last")
    book["Draft"].sheet_state = "hidden"
    book.save(path)
    assert three.grades() == CLEAN


def test_two_label_files_in_the_folder_are_rivals(three):
    workbook(three.path("labels.xlsx"), Final=table(grade="013"))
    three.text("labels.csv", table(grade="444"))
    with pytest.raises(InputError, match="Name one with --labels"):
        three.read()
    assert three.grades(labels=three.root / "labels.xlsx") == CLEAN


def test_a_patient_merged_over_two_rows_is_in_both(three):
    book = workbook(three.path("labels.xlsx"), Final=f"Title\n{table(grade='013', patient='ppq')}")
    book["Final"].merge_cells("C3:C4")
    book["Final"].delete_rows(1)
    book["Final"].insert_rows(1)
    book.save(three.path("labels.xlsx"))
    assert three.patients() == {"p": ["a", "b"], "q": ["c"]}


def test_xls_and_ods(mini):
    mini.files("007.jpg", "b é.jpg")
    shutil.copy(Path(__file__).with_name("labels.xls"), mini.root)
    assert mini.grades() == {"007": 2, "b é": 0}
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>"
        for row in (("image", "grade"), ("007", 3), ("b é", 0))
    )
    spaces = (
        f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")
    )
    with zipfile.ZipFile(mini.path("other.ods"), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="G">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert mini.grades(labels=mini.root / "other.ods") == {"007": 3, "b é": 0}


@pytest.mark.parametrize(
    "text",
    [
        "patient,left,right\n1,0,2\n2,4,",
        "ID,OD,OS\n01,2,0\n2.0E+00,,4",
        "Patient ID,Left eye,Right eye\n1,no DR,moderate\n2,PDR,ungradable",
        "patient,grade_L,grade_R\n1,0,2\n2,4,",
        "patient,eye,grade\n1,L,0\n1,R,2\n2,L,4\n2,R,",
        "image,left_eye_DR_Level,right_eye_DR_Level\n1_left,0,2\n1_right,0,2\n2_left,4,\n2_right,4,",
        "ID,LeftImage,RightImage,LeftGrade,RightGrade\n1,1_left.jpg,1_right.jpg,0,2\n2,2_left,2_right,4,",
    ],
)
def test_a_row_for_each_patient_or_eye(mini, text):
    mini.files(*(f"{name}.jpg" for name in EYES))
    mini.text("labels.csv", text)
    assert mini.grades() == EYES
    assert list(mini.patients().values()) == [["1_left", "1_right"], ["2_left", "2_right"]]


def test_each_eye_keeps_its_own_columns_and_its_patients(mini):
    mini.files("P1/OS_1.jpg", "P1/OS_2.jpg", "P1/OD_1.jpg", "P2/OS_1.jpg")
    mini.text("labels.csv", "patient,age,grade OS,grade OD,VA OS,VA OD\nP1,61,2,0,0.5,1\nP2,70,3,,0.1,")
    records = mini.read(patients_from="folder").values()
    found = [(r.grade, r.columns["age"], r.columns["VA"]) for r in records]
    assert found == [(0, "61", "1"), (2, "61", "0.5"), (2, "61", "0.5"), (3, "70", "0.1")]
    assert "grade from `grade OS` and `grade OD`" in mini.readings


def test_a_patients_one_grade_is_not_given_to_both_eyes(mini):
    mini.files("1_left.jpg", "1_right.jpg")
    mini.text("labels.csv", "patient,grade\n1,2")
    with pytest.raises(InputError, match="which photograph or eye"):
        mini.read()


def test_a_flag_that_nothing_reads_is_refused(three):
    with pytest.raises(InputError, match="--grade-column describes --labels"):
        three.read(grade_column="final")


def test_a_studys_rival_answer_columns_stop(mini):
    path = mini.text("g.csv", "reader,image,arm,diagnosis,response,truth\nr,a,1,0,1,0")
    with pytest.raises(InputError, match="Head the one that is meant `answer`"):
        read_gradings(path)


HEADERS = [
    "image",
    "id",
    "grade",
    "label",
    "DR",
    "patient",
    "eye",
    "left",
    "right",
    "OD_grade",
    "OS_grade",
    "",
]
CELLS = ["1_left", "1", "0", "2", "4.0", "yes", "mild", "L", "", '"', "é", "1E+999", "٣", "²", ";"]


@given(st.lists(st.sampled_from(HEADERS), max_size=5), st.data())
def test_any_table_is_read_or_refused_in_words(tmp_path_factory, header, data):
    rows = data.draw(st.lists(st.lists(st.sampled_from(CELLS), max_size=len(header)), max_size=4))
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    path.write_text("\n".join(map(",".join, [header, *rows])))
    dataset = Dataset([ImageRecord("1_left", "/1_left.jpg", "1", "left")])
    try:
        attach_label_table(dataset, path, DataSettings())
    except InputError as error:
        assert "labels.csv" in str(error)
    else:
        assert dataset.readings and dataset.records[0].label in (None, *range(5))
