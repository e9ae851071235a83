"""How far the lifts of Integrated Gradients move with fewer steps or less precision, and how few will do.

The trial photographs get every step in float32, and each step's own map is kept until they are scored. Any
weights can then be tried on them without another pass through the network.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from fundus_audit.audit.run_tables import ByRegion, RunTables
from fundus_audit.engine.tables import FLAG, INTEGER, NUMBER, NUMBERS, TEXT, Rows, Table
from fundus_audit.measures.bootstrap import Estimate, ratio
from fundus_audit.measures.coverage import Region
from fundus_models.attribution.quadrature import Weights, every_other, fit_weights, gauss_legendre
from fundus_models.exchange import Effort, Precision
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.placed import PlacedMap

PRODUCTS = Table("step_products", model=TEXT, products=NUMBERS, shares=NUMBERS, slopes=NUMBERS)
TABLE = Table(
    "convergence",
    **dict.fromkeys(("model", "region", "mask_source", "precision"), TEXT),
    steps=INTEGER,
    fitted=FLAG,
    **dict.fromkeys(("attribution_share", "full_share"), NUMBER),
)

STEP_COUNTS = (3, 4, 5, 6, 7, 8, 10, 12, 16, 24)
DECIDING_REGIONS = ("lesions", "OD", "rim")
TOLERANCE = 0.01  # of a lift
FEWEST_PHOTOGRAPHS = 12
_WEIGHT_OF_SHARES = 100  # An error of 1% in a share counts as much as one of 10% in the map.


def _products(step_maps: np.ndarray, coverage: Mapping[Region, np.ndarray]) -> list[dict[str, Any]]:
    """What `fit_candidates` needs of one photograph. The arrays hold the retina's pixels alone.

    `products` are the inner products of the steps' maps, scaled so that the whole map's with itself is 1.
    `slopes` say how fast each deciding region's share grows with each step's weight.
    """
    whole = np.array(gauss_legendre(len(step_maps))[1], np.float32) @ step_maps
    if not (np.isfinite(whole).all() and whole.max() > 0):
        return []
    positive = np.maximum(whole, 0)
    by_name = {name: values for (name, _), values in reversed([*coverage.items()])}  # An expert's mask wins.
    regions = np.stack([by_name.get(name, np.zeros_like(whole)) for name in DECIDING_REGIONS], axis=1)
    shares = positive @ regions / positive.sum()
    slopes = (step_maps * (whole > 0)) @ (regions - shares) / positive.sum()
    products = step_maps @ step_maps.T / (whole @ whole)
    return [{"products": products.ravel(), "shares": shares, "slopes": slopes.ravel()}]


def fit_candidates(photographs: pd.DataFrame, steps: int) -> list[Weights]:
    """From one model's rows of PRODUCTS: weights that keep both the map and the cohort's deciding shares.

    Fitted to the map alone, they would shrink its noisiest parts, which are mostly on lesions.
    """
    products, shares, slopes = (
        np.stack(photographs[name]).mean(0) for name in ("products", "shares", "slopes")
    )
    slopes = slopes.reshape(steps, -1) / np.maximum(shares, 1e-12)
    products = products.reshape(steps, steps) + _WEIGHT_OF_SHARES * slopes @ slopes.T
    return [fit_weights(products, count) for count in STEP_COUNTS]


def add_rows(
    rows: Rows,
    model: str,
    step_maps: Mapping[Precision, np.ndarray],
    candidates: Sequence[Weights],
    frame: Geometry,
    regions: Mapping[Region, PlacedMap],
) -> None:
    """`step_maps` are in the model's `frame`."""
    retina = frame.retina()
    coverage = {
        region: frame.plane(*placed)[retina] for region, placed in regions.items() if placed.values.any()
    }
    on_retina = {precision: maps[:, retina] for precision, maps in step_maps.items()}
    rows.add(PRODUCTS, _products(on_retina["float32"], coverage), model=model)
    rows.add(TABLE, _shares(on_retina, coverage, candidates), model=model)


def _shares(
    step_maps: Mapping[Precision, np.ndarray],
    marked: Mapping[Region, np.ndarray],
    candidates: Sequence[Weights],
) -> Iterator[dict[str, Any]]:
    """Each region's share of each variant of the map."""
    steps, coverage = len(step_maps["float32"]), np.stack(list(marked.values()), axis=1)
    unfitted = [gauss_legendre(steps)[1], *([every_other(steps)] if steps > 1 else [])]
    variants = np.array([*unfitted, *candidates], np.float32)
    shares = {}
    for precision, maps in step_maps.items():
        positive = np.maximum(variants @ np.nan_to_num(maps, posinf=0, neginf=0), 0)
        shares[precision] = positive @ coverage / np.maximum(positive.sum(axis=1, keepdims=True), 1e-30)
    full = shares["float32"][0]
    for precision in shares if full.any() else ():
        for number, weights in enumerate(variants):
            variant = {
                "precision": precision,
                "steps": np.count_nonzero(weights),
                "fitted": number >= len(unfitted),
            }
            for (name, source), share, wanted in zip(marked, shares[precision][number], full, strict=True):
                yield variant | {
                    "region": name,
                    "mask_source": source,
                    "attribution_share": share,
                    "full_share": wanted,
                }


def choose(tried: pd.DataFrame, candidates: Sequence[Weights], full_steps: int) -> Effort | None:
    """From one model's rows: the fewest steps, and then the fastest precision, that keep its lifts.

    A count passes only if every larger one does, so that it is not chosen by luck. None if too few
    photographs were tried to tell.
    """
    if candidates:
        tried = tried[tried.image_id.isin(tried.image_id[tried.fitted])]
    if tried.image_id.nunique() < FEWEST_PHOTOGRAPHS:
        return None
    variant = ["precision", "steps", "fitted"]
    by_region = tried[tried.region.isin(DECIDING_REGIONS)].groupby([*variant, "region", "mask_source"])
    errors = by_region.apply(_likely_error).groupby(variant).max()
    steps, weights = full_steps, None
    for candidate in reversed(candidates):
        count = int(np.count_nonzero(candidate))
        if not errors.get(("float32", count, True), np.inf) <= TOLERANCE:
            break
        steps, weights = count, tuple(candidate)
    passing = [p for p in get_args(Precision) if errors.get((p, steps, bool(weights)), np.inf) <= TOLERANCE]
    return Effort(weights, passing[0] if passing else "float32")


def _likely_error(photographs: pd.DataFrame) -> float:
    """The relative change in their lift, plus its standard error."""
    changes, full = photographs.attribution_share - photographs.full_share, photographs.full_share
    if not full.any():
        return np.inf if changes.any() else 0
    change = changes.sum() / full.sum()
    return abs(change) + np.linalg.norm(changes - change * full) / full.sum()


class Convergence(ByRegion):
    """`error` is the relative change in a lift with `tried_steps`, against `full_steps` in float32."""

    full_steps: int
    steps: int
    """Those of the maps that are not kept, which are computed in `precision`."""
    precision: Precision
    tried_steps: int
    """The same or, where nothing was saved, half of them, which tends to overstate the error."""
    photographs: int
    error: Estimate


def summarise(tables: RunTables, efforts: Mapping[str, Effort], full_steps: int) -> Iterator[Convergence]:
    for key, found in tables.groups(TABLE, ByRegion):
        effort = efforts.get(key["model"], Effort())
        steps = int(np.count_nonzero(effort.weights)) if effort.weights else full_steps
        tried_steps = (full_steps + 1) // 2 if effort == Effort() else steps
        same = (found.precision == effort.precision) & (found.fitted == bool(effort.weights))
        found = found[same & (found.steps == tried_steps)]
        if len(found) and full_steps > 1:
            changes = found.assign(change=found.attribution_share - found.full_share)
            yield Convergence(
                **key,
                full_steps=full_steps,
                steps=steps,
                precision=effort.precision,
                tried_steps=tried_steps,
                photographs=len(found),
                error=ratio(changes, "change", "full_share", tables.seed),
            )
