"""Each region's colour in pictures and charts.

The common regions use Okabe and Ito's colour-blind safe palette, and the rare lesions Paul Tol's.
The red lesions are drawn in blues, which stand out on a retina.
"""

REGION_COLOURS = {
    "MA": "#56B4E9",
    "HE": "#0072B2",
    "EX": "#F0E442",
    "SE": "#009E73",
    "IRMA": "#332288",
    "NV": "#AA4499",
    "PC": "#999933",
    "artefacts": "#EE8866",
    "pHE": "#44BB99",
    "vHE": "#99DDFF",
    "FP": "#BBCC33",
    "OD": "#E69F00",
    "MC": "#CC79A7",
    "vessels": "#AAAAAA",
    "lesions": "#0072B2",
    "rim": "#D55E00",
    "outside": "#555555",
    "dust": "#882255",
    "other": "#DDDDDD",
}

SERIES_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#999933")
