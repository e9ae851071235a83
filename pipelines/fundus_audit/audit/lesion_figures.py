"""Cohort figures on separate lesions: by size, by the grade that they define, and in evidence boxes."""

from typing import Any

from fundus_audit.audit.tabulated import Tabulated
from fundus_audit.scoring.lesions import SIZES
from fundus_audit.stats.bootstrap import ratio
from fundus_audit.stats.lift import share_lift

MOST_LISTED = 30


def by_size(tables: Tabulated) -> list[dict[str, Any]]:
    found = [
        key
        | share_lift(rows, tables.seed)
        | {
            "lesions": int(rows.lesions.sum()),
            "missed": ratio(rows, "missed", "lesions", tables.seed),
            "missed_chance": rows.missed_chance.sum() / rows.lesions.sum(),
        }
        for key, rows in tables.groups("lesion_sizes", "method", "mask_source", "lesion_size")
    ]
    return sorted(
        found, key=lambda row: (row["method"], row["mask_source"], list(SIZES).index(row["lesion_size"]))
    )


def by_supported_grade(tables: Tabulated) -> list[dict[str, Any]]:
    """A wrong-reason case is a correct call of disease with no more than chance on the defining lesions."""
    found = []
    for key, rows in tables.groups("clinical", "method", "mask_source", "supported_grade"):
        scored = rows[rows.attribution_share.notna()]
        lifts = scored.attribution_share / scored.attribution_share_chance
        right = scored.correct.fillna(False) & (scored.truth > 0)
        wrong = lifts[right & (lifts <= 1)].sort_values()
        row = share_lift(scored, tables.seed) | {
            "supported_grade": int(key["supported_grade"]),
            "photographs": len(rows),
            "labelled": int(rows.grade.count()),
            "label_agrees": int((rows.grade == rows.supported_grade).sum()),
            "right": int(right.sum()),
            "wrong_reason": len(wrong),
            "wrong_reason_cases": scored.image_id[wrong.index[:MOST_LISTED]].tolist(),
        }
        found.append(key | row)
    return sorted(found, key=lambda row: (row["method"], row["mask_source"], row["supported_grade"]))


def localisation(tables: Tabulated) -> list[dict[str, Any]]:
    """Precision and recall are over eyes with lesions. Healthy is grade 0, or no grade and no lesion."""
    found = []
    for key, rows in tables.groups("localisation", "mask_source"):
        marked = rows[rows.lesions > 0]
        healthy = rows[(rows.grade == 0).fillna(rows.lesions == 0)]
        figures = {
            "precision": ratio(marked, "hits", "boxes", tables.seed),
            "precision_chance": ratio(marked, "hits_chance", "boxes", tables.seed),
            "recall": ratio(marked, "lesions_found", "lesions", tables.seed),
            "boxes_per_healthy_eye": ratio(healthy, "boxes", seed=tables.seed),
        }
        found.append(key | {"photographs": len(marked), "healthy": len(healthy)} | figures)
    return found
