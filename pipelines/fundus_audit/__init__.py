"""Audit diabetic-retinopathy models. `Audit` is the Python API; docs/python-api.md shows its use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fundus_audit.api import Audit, AuditResult

__all__ = ["Audit", "AuditResult"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the command line starts without torch."""
    if name not in __all__:
        raise AttributeError(f"module 'fundus_audit' has no attribute {name!r}")
    from fundus_audit import api

    return getattr(api, name)
