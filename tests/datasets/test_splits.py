import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.splits import split_by_patient
from fundus_models.errors import InputError


def two_eyes_each(grades):
    return [
        ImageRecord(f"{n}_{eye}", "", str(n), grade=grade) for n, grade in enumerate(grades) for eye in "lr"
    ]


@given(st.lists(st.sampled_from([None, 0, 1, 2, 3, 4]), min_size=10), st.floats(0.1, 0.9), st.integers(0, 9))
def test_splits_keep_patients_whole_and_grades_in_proportion(grades, share, seed):
    records = two_eyes_each(grades)
    kept, held = split_by_patient(records, share, seed)
    assert sorted(r.image_id for r in kept + held) == sorted(r.image_id for r in records)
    assert not {r.patient for r in kept} & {r.patient for r in held}
    for grade in set(grades):
        assert abs(sum(r.grade == grade for r in held) / 2 - share * grades.count(grade)) <= 1.5
    assert split_by_patient(records[::-1], share, seed)[1] == held[::-1]


def test_the_seed_changes_the_split():
    records = two_eyes_each([0] * 40)
    assert split_by_patient(records, 0.2, 0) != split_by_patient(records, 0.2, 1)


def test_a_users_lists_and_tables(mini):
    mini.photographs("1_left.jpg", "1_right.jpg", "2_left.jpg", "3_left.jpg")
    mini.text("lists/train.txt", "1_left.jpg\r\n\r\n1_right\r\n")
    mini.text("lists/Val.csv", "image,grade\n2_left,3\n")
    by_patient = mini.text("patients.csv", "Patient;Split\n1;Training\n2;valid")
    by_image = mini.text("images.csv", "file,split\n1_left,train\n1_right,train\n2_left,val")
    for splits in (mini.root / "lists", by_patient, by_image):
        assert [r.split for r in mini.read(splits=splits).values()] == ["train", "train", "validation", None]
        assert "(1): 3_left" in mini.notes
    assert list(mini.read(splits=by_image, split="val")) == ["2_left"]
    with pytest.raises(InputError, match="Choose from train, validation"):
        mini.read(splits=by_image, split="test")


def test_a_larger_limit_keeps_the_smaller_ones_photographs(mini):
    for number in range(100):
        mini.text(f"{number:03}.jpg", "x")
    few, more = list(mini.read(limit=10)), list(mini.read(limit=20))
    assert (len(few), len(more)) == (10, 20)
    assert set(few) < set(more)
    assert few == sorted(few)
    assert int(few[-1]) - int(few[0]) > 50


def test_a_test_share_keeps_patients_whole_and_in_place_as_others_join(mini):
    for patient in range(200):
        for eye in ("left", "right"):
            mini.text(f"{patient}_{eye}.jpg", "unread")
    before = mini.read(test_share=0.25)
    assert all(before[f"{p}_left"].split == before[f"{p}_right"].split for p in range(200))
    assert 70 < sum(record.split == "test" for record in before.values()) < 130
    mini.text("0a_left.jpg", "unread")
    assert before.items() <= mini.read(test_share=0.25).items()
