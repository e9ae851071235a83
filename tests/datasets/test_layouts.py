"""Each reader on a generated miniature of its dataset's layout."""

from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from PIL import Image

from fundus_audit.datasets.reading import LAYOUTS
from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.imaging.geometry import Circle


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


def test_folder_ids_and_stray_files(mini):
    mini.photographs(
        "a.jpg", "a.PNG", "Val/глаз 1.Tiff", "v1.2/p.7_left.jpeg", "__MACOSX/a.jpg", ".hidden.jpg"
    )
    for name in ("Thumbs.db", "empty.jpg", "train.zip.003", "shot.cr2"):
        mini.text(name, "")
    mini.path("gone.jpg").symlink_to("nowhere")
    mini.path("Val/loop").symlink_to(mini.root)
    records = mini.read()
    assert records.keys() == {"a.jpg", "a.PNG", "Val/глаз 1", "v1.2/p.7_left", "empty", "gone"}
    assert records["Val/глаз 1"].split == "validation"
    assert (records["v1.2/p.7_left"].patient, records["v1.2/p.7_left"].eye) == ("p.7", "left")
    for note in ("will fail (2): empty.jpg, gone.jpg", "(1): train.zip.003", "(1): shot.cr2"):
        assert note in mini.notes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_wrong_folder_is_refused_by_name(mini, layout):
    mini.text("readme.txt", "")
    with pytest.raises(InputError, match=f"{mini.root}.*--data"):
        mini.read(layout)


def test_idrid_grading_keeps_namesakes_apart(mini):
    for folder, labels, grade in (("a. Training", "Training", 3), ("b. Testing", "Testing", 1)):
        mini.photographs(f"B. Disease Grading/1. Original Images/{folder} Set/IDRiD_019.jpg")
        mini.text(
            f"B. Disease Grading/2. Groundtruths/a. IDRiD_Disease Grading_{labels} Labels.csv",
            f"Image name,Retinopathy grade,Risk of macular edema ,,\r\nIDRiD_019,{grade},2,,\r\n",
        )
    mini.text(
        "C/IDRiD_Fovea_Center_Testing Set_Markups.csv",
        "Image No,X- Coordinate,Y - Coordinate\nIDRiD_019,2144,1424\n,,",
    )
    assert mini.grades("idrid-grading") == {
        "idrid-grading/train/IDRiD_019": 3,
        "idrid-grading/test/IDRiD_019": 1,
    }
    train, test = mini.read("idrid-grading").values()
    assert (train.labels, train.masks) == ({"edema": 2}, {})
    macula = test.masks["MC"].read((1072, 712), Circle(536, 356, 400))  # a copy at a quarter of the size
    assert macula.mean() * 1072 * 712 == pytest.approx(np.pi * 92**2, rel=0.02)
    assert macula[len(macula) // 2, macula.shape[1] // 2]


def test_idrid_segmentation_takes_no_file_as_no_lesion(mini):
    mini.photographs(*(f"A. Segmentation/1. Original Images/a. Training Set/IDRiD_0{n}.jpg" for n in (1, 2)))
    truth = "A. Segmentation/2. All Segmentation Groundtruths/a. Training Set"
    mini.mask(f"{truth}/4. Soft Exudates/IDRiD_01_SE.tif", 4, 76)
    mini.mask(f"{truth}/5. Optic Disc/IDRiD_01_OD.tif", 9, 1)
    assert [mini.areas(r) for r in mini.read("idrid-segmentation").values()] == [
        {"SE": 4, "OD": 9},
        {"SE": 0},
    ]


def test_idrid_keeps_its_foveae_from_a_far_higher_folder(mini):
    top = "a/b/c/d/IDRiD"
    mini.files(f"{top}/B. Disease Grading/1. Original Images/b. Testing Set/IDRiD_001.jpg")
    centres = f"{top}/C. Localization/2. Groundtruths/2. Fovea Center Location"
    mini.text(
        f"{centres}/IDRiD_Fovea_Center_Testing Set_Markups.csv",
        "Image No,X- Coordinate,Y - Coordinate\nIDRiD_001,2144,1424",
    )
    mini.path("other/Localization/loop").symlink_to(mini.root)
    (record,) = mini.read("idrid-grading").values()
    assert record.masks["MC"].points == ((2144, 1424),)


def test_eyepacs_takes_no_other_datasets_folder(mini):
    mini.files("kaggle/eyepacs/train/10_left.jpeg", "drive/test/01_test.tif", "train/cat.jpg")
    assert list(mini.read("eyepacs")) == ["eyepacs/train/10_left"]


def test_eyepacs_and_eyeq(mini):
    mini.photographs("train/10_left.jpeg", "train/10_right.jpeg")
    mini.text("train.zip.001", "")
    mini.text("trainLabels.csv", "image,level\n10_left,0\n10_right,4")
    mini.text("EyeQ/Label_EyeQ_train.csv", ",image,quality,DR_grade\n0,10_right.jpeg,2,4")
    left, right = mini.read("eyepacs").values()
    assert (left.patient, left.eye, left.grade, left.labels) == (right.patient, "left", 0, {})
    assert (right.grade, right.labels) == (4, {"quality": 2})
    (same,) = mini.read("eyeq").values()
    assert replace(same, columns={}) == replace(right, columns={})


def test_aptos(mini):
    mini.photographs("train_images/000c14.png", "test_images/ffe1.png")
    mini.text("train.csv", "id_code,diagnosis\n000c14,2")
    assert mini.grades("aptos") == {"aptos/train/000c14": 2, "aptos/test/ffe1": None}


@pytest.mark.parametrize("header", ["id_code,diagnosis", "image_id,adjudicated_dr_grade"])
def test_messidor(mini, header):
    mini.photographs("IMAGES/2005_PP.png", "IMAGES/IM004832.JPG")
    mini.text(
        "messidor_data.csv",
        f"{header},adjudicated_dme,adjudicated_gradable\n2005_PP.png,,,0\nIM004832.jpg,3.0,1,1",
    )
    assert mini.grades("messidor2") == {"messidor-2/2005_PP": None, "messidor-2/IM004832": 3}


def test_messidors_own_table_pairs_the_eyes(mini):
    mini.files(*(f"IMAGES/{name}" for name in ("2005_0100_PP.png", "2005_0200_PP.png", "IM1.JPG", "IM2.JPG")))
    mini.text("messidor-2.csv", "left;right\r\n2005_0200_PP.png;2005_0100_PP.png\r\nIM1.jpg; IM2.jpg\r\n")
    paired = [("2005_0200_PP", "right"), ("2005_0200_PP", "left"), ("IM1", "left"), ("IM1", "right")]
    assert [(r.patient, r.eye) for r in mini.read("messidor-2").values()] == paired
    assert "grades are missing" in mini.notes
    mini.text("grades.csv", "image_id,adjudicated_dr_grade\nIM1.jpg,1\nIM2.jpg,0")
    records = mini.read("messidor-2").values()
    assert [(r.patient, r.eye) for r in records] == paired and [r.grade for r in records] == [
        None,
        None,
        1,
        0,
    ]


def test_ddr(mini):
    mini.photographs(
        "DR_grading/valid/007-1.jpg",
        "DR_grading/valid/007-2.jpg",
        "lesion_segmentation/valid/image/007-1.jpg",
    )
    mini.text("DR_grading/valid.txt", "007-1.jpg 4\n007-2.jpg 5\n")
    for lesion, area in {"MA": 2, "HE": 3, "EX": 0}.items():
        mini.mask(f"lesion_segmentation/valid/segmentation label/{lesion}/007-1.tif", area)
    assert mini.grades("ddr-grading") == {
        "ddr-grading/validation/007-1": 4,
        "ddr-grading/validation/007-2": None,
    }
    assert mini.areas(mini.read("ddr-segmentation")["ddr-segmentation/validation/007-1"]) == {
        "MA": 2,
        "HE": 3,
        "EX": 0,
    }


def test_deepdrid(mini):
    folder = "regular_fundus_images/regular-fundus-training"
    mini.photographs(f"{folder}/Images/1/1_l2.jpg", f"{folder}/Images/1/1_r1.jpg")
    mini.text(
        f"{folder}/regular-fundus-training.csv",
        "patient_id,image_id,Overall quality,left_eye_DR_Level,right_eye_DR_Level\n"
        "1,1_l2,1,2.0,\n1,1_r1,0,,3",
    )
    assert [(r.patient, r.eye, r.grade, r.labels) for r in mini.read("deepdrid").values()] == [
        ("deepdrid/1", "left", 2, {"quality": 0}),
        ("deepdrid/1", "right", 3, {"quality": 2}),
    ]


def test_deepdrid_takes_a_grade_from_the_other_eyes_column(mini):
    mini.files("regular-fundus-training/Images/9/9_r3.jpg")
    mini.text(
        "regular-fundus-training/regular-fundus-training.csv",
        "patient_id,image_id,left_eye_DR_Level,right_eye_DR_Level\n9,9_r3,3,",
    )
    assert mini.grades("deepdrid") == {"deepdrid/train/9_r3": 3}


def test_odir_labels_each_eye_by_its_own_keywords(mini):
    mini.photographs(*(f"ODIR-5K/Training Images/{n}_{eye}.jpg" for n in (0, 1) for eye in ("left", "right")))
    both = "hypertensive retinopathy\N{FULLWIDTH COMMA}mild nonproliferative retinopathy"
    workbook(
        mini.path("ODIR-5K/data.xlsx"),
        ["ID", "Left-Fundus", "Right-Fundus", "Left-Diagnostic Keywords", "Right-Diagnostic Keywords"],
        [0, "0_left.jpg", "0_right.jpg", both, "lens dust,normal fundus"],
        [1, "1_left.jpg", "1_right.jpg", "drusen", "low image quality"],
    )
    found = [
        (r.labels.get("odir"), "".join(c for c in "NDGCAHMO" if r.labels.get(c)))
        for r in mini.read("odir").values()
    ]
    assert found == [(1, "DH"), (0, "N"), (7, "O"), (None, "")]
    assert "no diagnosis in data.xlsx (1): odir/1_right" in mini.notes


def test_fgadr(mini):
    mini.photographs("Seg-set/Original_Images/0000_1.png")
    mini.text("Seg-set/DR_Seg_Grading_Label.csv", "0000_1.png,3\n")
    mini.mask("Seg-set/Hemohedge_Masks/0000_1.png", 6, value=250, background=3)
    mini.mask("Seg-set/IRMA_Masks/0001_1.png", 2)
    (record,) = mini.read("fgadr").values()
    assert (record.grade, mini.areas(record)) == (3, {"HE": 6, "IRMA": 0})


def test_drive(mini):
    mini.photographs("training/images/21_training.tif", "test/images/01_test.tif")
    for name, area in {
        "training/1st_manual/21_manual1": 5,
        "test/1st_manual/01_manual1": 6,
        "test/2nd_manual/01_manual2": 7,
    }.items():
        mini.mask(f"{name}.gif", area)
    assert [mini.areas(r) for r in mini.read("drive").values()] == [{"vessels": 5}, {"vessels": 6}]
    assert [mini.areas(r) for r in mini.read("drive", annotator=2).values()] == [{}, {"vessels": 7}]


@pytest.mark.parametrize("folder", ["test", "DRIVE/test", "DRIVE_test", "test/test", "."])
def test_drives_test_folder_alone(mini, folder):
    mini.photographs(f"{folder}/images/01_test.tif")
    mini.mask(f"{folder}/1st_manual/01_manual1.gif", 6)
    mini.mask(f"{folder}/mask/01_test_mask.gif", 70)
    for root in (mini.root, mini.root / folder):
        mini.root = root
        assert [(r.split, mini.areas(r)) for r in mini.read("drive").values()] == [("test", {"vessels": 6})]


def test_hrf_grades_only_the_eyes_without_diabetes(mini):
    mini.photographs("HRF/images/01_dr.JPG", "HRF/images/01_g.jpg", "HRF/images/01_h.jpg")
    mini.mask("HRF/manual1/01_dr.tif", 5)
    mini.mask("HRF/manual1/01_h.tif", 6)
    mini.mask("HRF/mask/01_h_mask.tif", 70)
    assert mini.grades("hrf") == {"hrf/01_dr": None, "hrf/01_g": 0, "hrf/01_h": 0}
    assert [mini.areas(r) for r in mini.read("hrf").values()] == [{"vessels": 5}, {}, {"vessels": 6}]


def test_e_ophtha_merges_its_two_parts(mini):
    mini.photographs("e_optha_EX/EX/E01/C1.JPG", "e_optha_MA/MA/E01/C1.jpg", "e_optha_MA/healthy/E02/C1.jpg")
    mini.text("e_optha_MA/MA/E01/Thumbs.db", "")
    mini.mask("e_optha_EX/Annotation_EX/E01/C1_EX.png", 5)
    mini.mask("e_optha_MA/Annotation_MA/E01/C1.png", 2)
    found = [(r.patient, mini.areas(r)) for r in mini.read("e-ophtha").values()]
    assert found == [("e-ophtha/E01", {"EX": 5, "MA": 2}), ("e-ophtha/E02", {"MA": 0})]


def test_palm_masks_are_black_on_white(mini):
    mini.photographs("PALM-Training400/H0001.jpg", "PALM-Training400/P0002.jpg")
    folder = "PALM-Training400-Annotation-D&F"
    mini.mask(f"{folder}/Disc_Masks/H0001.bmp", 8, value=0, background=255)
    rows = [["ID", "imgName", "Fovea_X", "Fovea_Y"], [1, "H0001.jpg", 48, 48], [2, "P0002.jpg", 0, 0]]
    workbook(mini.path(f"{folder}/Fovea_location.xlsx"), *rows)
    found = [mini.areas(record) for record in mini.read("palm").values()]
    assert found == [{"OD": 8, "MC": pytest.approx(352, rel=0.03)}, {"MC": 0}]


def test_palms_later_layout(mini):
    for part, name in {"Training": "H0001", "Validation": "V0001", "Testing": "T0001"}.items():
        mini.photographs(f"PALM/{part}/Images/{name}.jpg")
        mini.mask(f"PALM/{part}/Disc Masks/{name}.bmp", 8, value=0, background=255)
        mini.mask(f"PALM/{part}/Lesion Masks/Atrophy/{name}.bmp", 30, value=0, background=255)
        rows = [["imgName", "Fovea_X", "Fovea_Y"], [f"{name}.jpg", 48, 48]]
        workbook(mini.path(f"PALM/{part}/Fovea Localization.xlsx"), *rows)
    assert [(record.split, mini.areas(record)) for record in mini.read("palm").values()] == [
        (split, {"OD": 8, "MC": pytest.approx(352, rel=0.03)}) for split in ("train", "validation", "test")
    ]


def test_retinal_lesions_ignores_127_and_refuses_an_uncropped_original(mini):
    mini.photographs("images_896x896/9_left.jpg")
    mini.text("dr_grades.csv", "image id,kaggle label,our label\n9_left,1,2")
    mini.mask("lesion_segs_896x896/9_left/hard_exudate.png", 9, value=127)
    mixed = np.zeros((96, 96), np.uint8)
    mixed[40, :4], mixed[50] = 255, 127
    Image.fromarray(mixed).save(mini.path("lesion_segs_896x896/9_left/microaneurysm.png"))
    (record,) = mini.read("retinal-lesions").values()
    assert (record.grade, record.eye) == (2, "left")
    assert mini.areas(record) == dict.fromkeys(["HE", "EX", "SE", "vHE", "pHE", "NV", "FP"], 0) | {"MA": 4}
    with pytest.raises(UnusablePhotograph, match="different crop"):
        record.masks["MA"].read((4752, 3168), Circle(2376, 1584, 1800))


def test_diaretdb1_maps(mini):
    mini.photographs("resources/images/ddb1_fundusimages/image001.png")
    mini.text("resources/testdatasets/testset.txt", "image001.png\n")
    for name, level in {
        "redsmalldots": 252,
        "hemorrhages": 189,
        "hardexudates": 126,
        "softexudates": 0,
    }.items():
        mini.mask(f"resources/images/ddb1_groundtruth/{name}/image001.png", 5, level)
    (record,) = mini.read("diaretdb1").values()
    assert (record.split, mini.areas(record)) == ("test", {"MA": 5, "HE": 5, "EX": 0, "SE": 0})
    assert mini.areas(*mini.read("diaretdb1", agreement=0.5).values())["EX"] == 5


def test_diaretdb1_markings(mini):
    def marking(kind, shape, inner):
        centre = "<centroid><coords2d>48,48</coords2d></centroid>"
        region = f"<{shape}region>{centre}{inner}</{shape}region>"
        return f"<marking>{region}<markingtype>{kind}</markingtype></marking>"

    mini.photographs("images/diaretdb1_image001.png")
    mini.text("ddb1_v02_01_train.txt", "images/diaretdb1_image001.png groundtruth/a.xml groundtruth/b.xml\n")
    square = "".join(f"<coords2d>{x},{y}</coords2d>" for x, y in ((10, 10), (50, 10), (50, 50), (10, 50)))
    oval = '<radius direction="x">30</radius><radius direction="y">10</radius><angle>45</angle>'
    for expert, radius in enumerate((40, 30, 20, 10), 1):
        markings = marking("Haemorrhages", "circle", f'<radius direction="x">{radius}</radius>')
        if expert == 1:
            markings += 2 * marking("Hard_exudates", "polygon", square) + marking("Disc", "ellipse", oval)
        mini.text(
            f"groundtruth/diaretdb1_image001_0{expert}.xml",
            '<!DOCTYPE imgannotooldata SYSTEM "absent.dtd">'
            f"<imgannotooldata><markinglist>{markings}</markinglist></imgannotooldata>",
        )
    (record,) = mini.read("diaretdb1").values()
    areas = mini.areas(record)
    assert (record.split, areas["EX"], areas["MA"]) == ("train", 0, 0)
    assert (areas["HE"], areas["OD"]) == pytest.approx((np.pi * 20**2, np.pi * 300), rel=0.1)
    disc = record.masks["OD"].read((96, 96), Circle(48, 48, 46))
    assert disc[48 - 18, 48 + 18] and not disc[48 + 18, 48 + 18]  # anticlockwise as it is seen
    assert mini.areas(*mini.read("diaretdb1", annotator=1).values())["EX"] == pytest.approx(1600, rel=0.1)
