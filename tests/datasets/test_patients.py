from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_audit.datasets.files import photograph_record
from fundus_audit.datasets.patients import attach_patients
from fundus_audit.datasets.reading import annotate
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_models.errors import InputError


def grouped(names):
    dataset = Dataset([photograph_record(name, f"/data/{name}.jpg", name) for name in names])
    attach_patients(dataset, Path("/data"))
    return dataset.records


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("{}_left", "{}_right"),
        ("{}_OS", "{}_OD"),
        ("{}-L", "{}-R"),
        ("Image_{}L", "Image_{}R"),
        ("{}_l1", "{}_r2"),
        ("{}_OS_macula", "{}_OD_disc"),
        ("{} left eye", "{} right eye (2)"),
        ("OS_{}", "OD_{}"),
        ("fundus_left_{}", "fundus_right_{}"),
        ("P{}/left", "P{}/right"),
        ("P{}/fundus_left", "P{}/fundus_right"),
        ("site/P{}/visit1/OS", "site/P{}/visit2/OD"),
        ("P{}/2021-03-04/image_OS", "P{}/2022-01-09/image_OD"),
        ("P{}/OS/image", "P{}/OD/image"),
        ("left/{}", "right/{}"),
        ("train/{}_left", "test/{}_right"),
        ("0/{}_left", "2/{}_right"),
        ("cataract/{}_left", "normal/{}_right"),
    ],
)
@given(
    st.lists(
        st.integers(10, 9999).filter(lambda n: not 1900 <= n < 2100), min_size=2, max_size=12, unique=True
    )
)
def test_two_eyes_are_one_patient_and_no_more(left, right, numbers):
    records = grouped([pattern.format(number) for number in numbers for pattern in (left, right)])
    assert [record.eye for record in records] == ["left", "right"] * len(numbers)
    assert [record.patient for record in records[::2]] == [record.patient for record in records[1::2]]
    assert len({record.patient for record in records}) == len(numbers)


@pytest.mark.parametrize(
    "names",
    [("a{0}", "b{0}"), ("1_left", "2_left"), ("IMG{0}1_OS", "IMG{0}2_OD"), ("20200101_OD", "20200101_OS")],
)
def test_many_small_folders_are_patients(names):
    records = grouped(
        [f"{patient}/{name.format(patient)}" for patient in range(2095, 2103) for name in names]
    )
    assert [record.patient for record in records] == [
        str(patient) for patient in range(2095, 2103) for _ in names
    ]


def test_one_name_at_two_sites_is_two_patients_and_at_two_visits_one(mini):
    mini.files(
        *(f"{site}/{n}_{eye}.jpg" for site in ("siteA", "siteB") for n in (1, 2) for eye in ("left", "right"))
    )
    assert list(mini.patients()) == ["siteA/1", "siteA/2", "siteB/1", "siteB/2"]
    assert "--patients-from name" in mini.readings
    assert list(mini.patients(patients_from="name")) == ["1", "2"]
    assert list(mini.patients(patients_from="folder")) == ["siteA", "siteB"]
    for places in (("visit1", "visit2"), ("2019", "2020"), ("macula", "disc"), ("train", "test")):
        assert {record.patient for record in grouped([f"{place}/1_left" for place in places])} == {"1"}


def test_a_chance_letter_in_a_random_id_is_no_eye():
    records = grouped(["x7L", "x7R", "9fa2", "leftover", "COLOR_1", "mode_5", "b3c1"])
    assert [(r.patient, r.eye) for r in records] == [(r.image_id, None) for r in records]


def test_a_list_of_files_is_grouped_as_their_folder_is():
    paths = [f"/data/P{n}/fundus_{eye}.jpg" for n in range(3) for eye in ("left", "right")]
    records = [photograph_record(f"{n}/{Path(p).stem}", p, Path(p).stem) for n, p in enumerate(paths)]
    found = annotate(Dataset(records), DataSettings()).records
    assert [record.patient for record in found] == ["P0", "P0", "P1", "P1", "P2", "P2"]


def test_an_implausible_patient_stops_the_job_until_it_is_settled(mini):
    mini.files(*(f"clinic_left_{number}.jpg" for number in range(20)))
    with pytest.raises(InputError, match=r"20 of the 20 .*'clinic'.*--patients-from"):
        mini.read()
    assert len(mini.patients(patients_from="none")) == 20
    mini.text("labels.csv", "image,patient\n" + "".join(f"clinic_left_{n},0\n" for n in range(20)))
    with pytest.raises(InputError, match="--patient-column"):
        mini.read()
    assert len(mini.patients(patient_column="patient")) == 1
    mini.text("labels.csv", "image,patient,grade\n" + "".join(f"clinic_left_{n},0,2\n" for n in range(20)))
    assert len(mini.patients(patients_from="none")) == 20


def test_a_tables_patients_are_neither_merged_nor_split_by_how_it_was_saved(mini):
    mini.files(*(f"{name}.jpg" for name in "abcde"))
    text = "image,patient\na,Müller\nb,Möller\nc,müller\nd,unknown\ne,unknown"
    mini.path("labels.csv").write_bytes(text.encode("cp1252"))
    assert list(mini.patients().values()) == [["a", "c"], ["b"], ["d"], ["e"]]
    mini.text("labels.csv", "image,patient\na,1.23457E+11\nb,1.23457E+11")
    with pytest.raises(InputError, match="row 2: a spreadsheet has rounded"):
        mini.read()


def test_the_patient_tells_namesakes_apart(mini):
    mini.files("P1/left.jpg", "P2/left.jpg")
    mini.text("labels.csv", "patient,image,grade\nP2,left.jpg,4\nP1,left.jpg,0")
    assert mini.grades() == {"P1/left": 0, "P2/left": 4}


def test_another_sites_row_is_not_borrowed(mini):
    mini.files("siteA/P1/left.jpg", "siteB/P2/left.jpg")
    mini.text("labels.csv", "image,grade\nsiteB/P1/left.jpg,4\nD:\\export\\siteB\\P2\\left.jpg,2")
    assert mini.grades() == {"siteA/P1/left": None, "siteB/P2/left": 2}
