"""The names of the shortcut tests, and the sizes of effect that count."""

from fundus_models.regions import ANATOMY, CAMERA_TESTS, LESIONS, region_words

REMOVAL_TESTS = {"OD": "the optic disc", "rim": "the rim", "dust": "lens dust", "PC": "laser scars"}
TESTS = REMOVAL_TESTS | CAMERA_TESTS
REQUIRED = ("OD", "rim", "outside")  # No model is cleared without these.
# Removed too, but no shortcut. The vessels' calibre changes with the disease.
DISEASE_REGIONS = ("lesions", *LESIONS, "vessels")
# These hide no lesion, so they are fair on an eye whose lesions could not be erased.
FAIR_ON_ANY_EYE = ("outside", "eye")

SMALLEST_EFFECT = 0.2  # standard deviations of the cohort's disease scores, in the mean over photographs
LARGE_MOVE = 0.5  # the same, in one photograph
# Controls may move a model for reasons of their own, such as the vessels that they cut, and a shortcut of
# their size would then show no effect. So they excuse no mean move over this.
MOST_EXCUSED_MOVE = 2 * SMALLEST_EFFECT


def is_suspect(region: str) -> bool:
    """Whether a model that reads this region has a shortcut. A user's own mask folders are all suspects."""
    return region == "OD" or region not in (*DISEASE_REGIONS, *ANATOMY, "other")


def shortcut_words(test: str) -> str:
    return TESTS.get(test) or region_words(test)
