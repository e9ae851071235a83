"""Pictures and data as the bytes and text that a page holds."""

import base64
import gzip
import io
import json

import numpy as np
from PIL import Image


def jpeg_bytes(pixels: np.ndarray, quality: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality, optimize=True)
    return file.getvalue()


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture_uri(pixels: np.ndarray, quality: int = 80) -> str:
    """WebP, which is half the size of a JPEG as good."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "WEBP", quality=quality, method=1)
    return data_uri(file.getvalue(), "image/webp")


def packed(content: object) -> str:
    """JSON, compressed and in base64. No text in it can end the element that holds it."""
    text = json.dumps(content, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 5, mtime=0)).decode()
