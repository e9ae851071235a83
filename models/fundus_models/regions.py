"""The names of the regions of a fundus photograph."""

LESIONS = {
    "MA": "microaneurysms",
    "HE": "haemorrhages",
    "EX": "hard exudates",
    "SE": "soft exudates",
    "IRMA": "intraretinal microvascular abnormalities",
    "NV": "neovascularisation",
    "PC": "photocoagulation scars",
    "pHE": "preretinal haemorrhages",
    "vHE": "vitreous haemorrhages",
    "FP": "fibrous proliferation",
}
ANATOMY = {"OD": "optic disc", "MC": "macula", "vessels": "vessels"}
DERIVED = {
    "lesions": "all lesions",
    "rim": "rim of the retina",
    "outside": "outside the retina",
    "dust": "lens dust",
    "other": "other retina",
}
MARKABLE = LESIONS | ANATOMY
REGIONS = MARKABLE | DERIVED

# The macula is annotated as a point. Its region is the ETDRS inner ring, 3 mm across.
MACULA_RADIUS = 0.23  # in retina radii, for a 45 to 50 degree field
