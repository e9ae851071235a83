"""The headers under which label tables hold each thing. Within a tuple, the surest comes first."""

import re

VAGUE_IMAGE_HEADERS = ("image no", "name", "id")  # These may as well number the rows or name the patient.
IMAGE_HEADERS = (
    *("image", "image_id", "image name", "filename", "file", "id_code", "image file", "image path"),
    *("file path", "path", "img", "img name", "photograph", "photo", "images", "fundus"),
    *VAGUE_IMAGE_HEADERS,
)
PATIENT_HEADERS = (
    *("patient", "patient id", "subject", "subject id", "participant", "participant id"),
    *("patient no", "patient number", "pid", "mrn"),
)
GRADE_HEADERS = (
    *("grade", "DR grade", "retinopathy grade", "adjudicated_dr_grade", "level", "DR level", "ICDR"),
    *("ICDR grade", "DR severity", "severity", "diagnosis", "DR", "retinopathy", "diabetic retinopathy"),
    *("DR stage", "stage", "label", "class"),
)
# These answer a narrower question than a grade does, so they are read only where there is no grade.
TWO_VALUED_HEADERS = ("referable", "referable DR", "rDR", "any DR", "has DR")
EYE_HEADERS = ("eye", "laterality", "side")
SPLIT_HEADERS = ("split", "set", "subset", "partition")
EDEMA_HEADERS = ("edema", "risk of macular edema", "adjudicated_dme", "DME", "oedema", "macular edema")

_OF_GRADES = {"grade", "grades", "grading", "icdr", "dr", "retinopathy", "label", "labels"}
_PERHAPS_OF_GRADES = {
    *("level", "severity", "stage", "diagnosis", "class", "score", "target", "truth", "gt", "outcome"),
    *("reader", "rater", "grader", "referable", "referral", "refer", "rdr", "consensus", "adjudicated"),
}
_OF_OTHER_THINGS = re.compile(r"dme|edema|macul|quality|gradab|cataract|glaucoma|hypertens|pred|model|^ai$")


def speaks_of_grades(header: str, perhaps: bool = False) -> bool:
    """As `final_grade` does and `DME grade` does not. With `perhaps`, `reader 1` and `score` do too."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", header)]
    telling = _OF_GRADES | _PERHAPS_OF_GRADES if perhaps else _OF_GRADES
    return not telling.isdisjoint(words) and not any(map(_OF_OTHER_THINGS.search, words))
