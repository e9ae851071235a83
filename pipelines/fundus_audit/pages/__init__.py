"""What every page shares: the shell, the viewer, numbers, charts and overlays."""

from pathlib import Path

STATIC = Path(__file__).parent / "static"
