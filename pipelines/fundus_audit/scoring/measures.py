"""The names of the measures. docs/measures.md defines them."""

MEASURES = {
    "attribution_share": "share of attribution",
    "hit": "hit",
    "hit_as_published": "hit, as published",
    "iou": "IoU at Otsu's threshold",
    "pointing": "pointing",
    "average_precision": "average precision",
}
