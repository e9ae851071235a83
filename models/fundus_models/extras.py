"""Import a library that only an extra installs."""

import os
from importlib import import_module
from typing import Any

from fundus_models.errors import InputError

_EXTRAS = {"transformers": "hf", "onnx": "onnx", "onnxruntime": "onnx", "onnx2torch": "onnx"}
_NO_USAGE_REPORTS = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "transformers": "HF_HUB_DISABLE_TELEMETRY"}


def import_extra(name: str) -> Any:
    package = name.split(".")[0]
    if package in _NO_USAGE_REPORTS:
        os.environ.setdefault(_NO_USAGE_REPORTS[package], "1")
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This model needs {package}. Install fundus-audit's `{_EXTRAS[package]}` extra, as with "
            f"`pip install '.[{_EXTRAS[package]}]'` in a clone."
        ) from error
