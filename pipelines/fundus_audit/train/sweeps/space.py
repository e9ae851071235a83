"""Turn a recipe's search space into one recipe for each trial."""

import json
import re
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import yaml

from fundus_audit.train.recipe import SHORT_NAMES, Recipe, load_recipe
from fundus_models.errors import InputError

MOST_TRIALS = 256


class Variant(NamedTuple):
    name: str
    values: dict[str, Any]
    recipe: Recipe

    @property
    def penalty(self) -> float:
        return self.recipe.grader.evidence_penalty if self.recipe.grader else 0


def variants(name: str, changes: Sequence[str], search: Sequence[str]) -> list[Variant]:
    """Every combination, each checked as a recipe. Any `setting=a,b,c` in `search` replaces its own."""
    base = load_recipe(name, changes)
    if len(base.networks) > 1:
        raise InputError("`tune` takes a recipe of one network. Give each of this segmenter's its own file.")
    space = dict(map(_parse, search)) or base.search.space or _default_space(base)
    fixed = {_full_name(change.partition("=")[0]) for change in changes}
    space = {setting: values for setting, values in space.items() if _full_name(setting) not in fixed}
    if (count := prod(map(len, space.values()))) > MOST_TRIALS:
        raise InputError(
            f"The search has {count:,} trials, over the limit of {MOST_TRIALS}. Take fewer values."
        )
    found: list[Variant] = []
    for number, combination in enumerate(product(*space.values()), 1):
        values = dict(zip(space, combination, strict=True))
        recipe = load_recipe(
            name, [*changes, *(f"{key}={json.dumps(value)}" for key, value in values.items())]
        )
        if any(recipe == other.recipe for other in found):
            raise InputError(f"The search gives {values} twice. List each value once.")
        label = ",".join(f"{key.rpartition('.')[2]}={value}" for key, value in values.items())
        found.append(Variant(re.sub(r"[^\w.,=-]", "", f"{number:02}-{label}")[:100], values, recipe))
    if len({variant.recipe.grader and variant.recipe.grader.monitor for variant in found}) > 1:
        raise InputError("Trials cannot be compared on different measures. Take `monitor` out of the search.")
    return found


def _full_name(setting: str) -> str:
    return SHORT_NAMES.get(setting.strip(), setting.strip())


def _parse(entry: str) -> tuple[str, list[Any]]:
    setting, _, listed = (part.strip() for part in entry.partition("="))
    try:
        values = yaml.safe_load(listed if listed.startswith("[") else f"[{listed}]")
    except yaml.YAMLError:
        values = None
    if not values:
        raise InputError(f"Cannot read --search {entry}. Write it like learning_rate=0.001,0.003.")
    return setting, values


def _default_space(recipe: Recipe) -> dict[str, list[Any]]:
    rate = recipe.networks[0].schedule.stages[-1].learning_rate
    lambdas = (
        {"lambda": [0, 0.03, 0.1, 0.3]} if recipe.grader and recipe.grader.network.kind == "bagnet" else {}
    )
    return {**lambdas, "learning_rate": [float(f"{rate * factor:.2g}") for factor in (0.3, 1, 3)]}
