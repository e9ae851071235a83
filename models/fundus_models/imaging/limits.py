"""Refuse a picture by its header, because a file of a few kilobytes can unpack to gigabytes."""

import math

from fundus_models.errors import UnusablePhotograph

MAX_PIXELS = 64_000_000  # A six-field montage is 6528x6528, or 43 million.
MAX_BYTES = 8 * MAX_PIXELS  # four channels of 16 bits


def refuse_huge(size: tuple[int, int], bytes_per_pixel: int = 1) -> None:
    if math.prod(size) > MAX_PIXELS:
        raise UnusablePhotograph(f"too large: {size[0]}x{size[1]} is over the limit of {MAX_PIXELS:,} pixels")
    refuse_huge_bytes(math.prod(size) * bytes_per_pixel)


def refuse_huge_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise UnusablePhotograph(f"too large: it unpacks to over the limit of {MAX_BYTES:,} bytes")
