"""Write figures the same way in the terminal and on every page."""

from fundus_audit.measures.bootstrap import Estimate


def figure(number: float | None) -> str:
    """Two or three significant digits, never in exponent form."""
    if number is None:
        return "undefined"
    digits = 0 if abs(number) >= 99.95 else 1 if abs(number) >= 9.995 else 2
    return f"{number:z.{digits}f}"


def with_interval(estimate: Estimate) -> str:
    if estimate["low"] is None:
        return figure(estimate["value"])
    return f"{figure(estimate['value'])} [{figure(estimate['low'])}, {figure(estimate['high'])}]"


def whole_percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.0%}"
