"""The names of the regions of a fundus photograph, and of what a camera does to it."""

LESIONS = {
    "MA": "microaneurysms",
    "HE": "haemorrhages",
    "EX": "hard exudates",
    "SE": "soft exudates",
    "IRMA": "intraretinal microvascular abnormalities",
    "NV": "neovascularisation",
    "pHE": "preretinal haemorrhages",
    "vHE": "vitreous haemorrhages",
    "FP": "fibrous proliferation",
}
# Laser scars show treatment and not disease, so a model that reads them has a shortcut.
SUSPECTS = {"PC": "photocoagulation scars", "artefacts": "reflections, orbs and glare"}
NOT_IN_HEALTHY_EYES = (*LESIONS, "PC")
ANATOMY = {"OD": "optic disc", "MC": "macula", "vessels": "vessels"}
DERIVED = {
    "lesions": "all lesions",
    "rim": "rim of the retina",
    "outside": "outside the retina",
    "dust": "lens dust",
    "other": "other retina",
}
# What an audit can flag without a mask. camera/edits.py has the edits of each.
CAMERA_TESTS = {
    "outside": "the surround",
    "artefacts": "reflections and glare",
    "colour": "colour",
    "exposure": "exposure",
    "lighting": "uneven lighting",
    "focus": "focus",
    "noise": "noise",
    "compression": "JPEG compression",
    "border": "how the circle is clipped",
    "eye": "which eye it is",
}
MARKABLE = LESIONS | SUSPECTS | ANATOMY
REGIONS = MARKABLE | DERIVED


def region_words(region: str) -> str:
    """A user's own suspect region goes by its folder's name."""
    return REGIONS.get(region, region)


# The macula is annotated as a point. Its region is the ETDRS inner ring, 3 mm across.
MACULA_RADIUS = 0.23  # in retina radii, for a 45 to 50 degree field
