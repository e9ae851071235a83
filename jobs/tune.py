"""Runs `fundus-audit tune`, for `ray job submit`."""

from fundus_audit.cli import launch

if __name__ == "__main__":
    launch("tune")
