"""Whether a finding is good or bad news, which decides its colour in tables and charts."""

from typing import Literal

from fundus_audit.audit.shortcuts.names import is_suspect
from fundus_models.regions import LESIONS

Tone = Literal["good", "bad", "clear", "unsure"]
"""`clear` is settled, and neither good nor bad."""

_MORE, _LESS = ("above chance", "relies"), ("below chance", "does not rely")


def region_tone(region: str, verdict: str) -> Tone:
    """Heat on lesions, or reliance on them, is good. On a suspect it is bad."""
    if verdict not in (*_MORE, *_LESS):
        return "unsure"
    if is_suspect(region):
        return "bad" if verdict in _MORE else "good"
    if region == "lesions" or region in LESIONS:
        return "good" if verdict in _MORE else "bad"
    return "clear"


def outcome_tone(outcome: str) -> Tone:
    """Of a shortcut test, or of a model's verdict."""
    if outcome in ("passed", "lesions"):
        return "good"
    return "bad" if outcome in ("flagged", "shortcut") else "unsure"
