"""Where a timm backbone's starting weights come from."""

import logging
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm

from fundus_models.errors import InputError

# timm warns of the classifier's unused weights whenever it builds an encoder.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def timm_arguments(name: str, pretrained: bool | str) -> dict[str, Any]:
    """Arguments to `timm.create_model` for random weights, the model hub's, or those in a local file."""
    if not timm.is_model(name):
        close = get_close_matches(name.split(".")[0], timm.list_models())
        raise InputError(f"timm has no model {name!r}. Close names: {', '.join(close) or 'none'}.")
    if not isinstance(pretrained, str):
        return {"pretrained": pretrained}
    if not Path(pretrained).is_file():
        raise InputError(f"No backbone weights at {pretrained}. Give a file, or set `pretrained: true`.")
    return {"pretrained": True, "pretrained_cfg_overlay": {"file": pretrained}}
