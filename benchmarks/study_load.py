"""Time the reader study's answers while simulated readers work at once on loopback.

    python benchmarks/study_load.py [--readers 20] [--cases 60] [--think 0.5]

Each reader does what the page does: send an answer, then fetch the photograph after next. The server is
killed at the end, and the acknowledged answers are looked up in its database.
"""

import argparse
import http.client
import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from fundus_audit.study.database import Study, picture_path, write_database

BEAT = 0.25  # seconds between a page's reports of its time
PICTURE_BYTES = 800_000  # about an IDRiD photograph at the default size


def write_study(folder: Path, readers: list[str], cases: int) -> None:
    picture_path(folder, 0).parent.mkdir()
    for number in range(cases):
        picture_path(folder, number).write_bytes(os.urandom(PICTURE_BYTES))
    queue = [(reader, number, "H+XAI", number) for reader in readers for number in range(cases)]
    shown = {"model_prediction": 1, "model_confidence": 0.8, "boxes": json.dumps([[0.4, 0.4, 0.5, 0.5]] * 12)}
    write_database(
        folder,
        {"choices": ["No DR", "DR"]},
        readers=pd.DataFrame({"reader": readers, "token": [secrets.token_urlsafe() for _ in readers]}),
        cases=pd.DataFrame({"number": range(cases), "image_id": range(cases), "geometry": "", **shown}),
        trials=pd.DataFrame(queue, columns=["reader", "position", "task", "number"]),
    )


def read_cases(link: str, cases: int, think: float) -> list[float]:
    """Each answer's round trip in seconds."""
    address, waits = urlsplit(link), []
    connection = http.client.HTTPConnection(address.netloc, timeout=60)

    def request(method: str, path: str, body: bytes | None = None) -> None:
        connection.request(method, address.path + path, body)
        reply = connection.getresponse()
        if (content := reply.read()) and reply.status != 200:
            raise RuntimeError(f"{method} {path}: {reply.status} {content!r}")

    request("GET", "cases/0/photograph")
    for position in range(cases):
        if position + 1 < cases:
            request("GET", f"cases/{position + 1}/photograph")
        looking = random.uniform(0, 2 * think)
        for seconds in np.arange(0, looking, BEAT):
            request("POST", f"cases/{position}/viewings/a", json.dumps({"seconds": seconds}).encode())
            time.sleep(min(BEAT, looking - seconds))
        start = time.perf_counter()
        request("POST", f"cases/{position}", b'{"seconds": 1, "answer": 1, "confidence": 3, "viewing": "a"}')
        waits.append(time.perf_counter() - start)
    return waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readers", type=int, default=20)
    parser.add_argument("--cases", type=int, default=60)
    parser.add_argument("--think", type=float, default=0.5, help="mean seconds before each answer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_study(Path(scratch), [f"reader{n}" for n in range(options.readers)], options.cases)
        command = [sys.executable, "-m", "fundus_audit", "study", "serve", scratch, "--port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                links = [server.stdout.readline().split()[-1] for _ in range(options.readers + 1)][1:]
                with ThreadPoolExecutor(options.readers) as threads:
                    waits = list(
                        threads.map(lambda link: read_cases(link, options.cases, options.think), links)
                    )
            finally:
                server.kill()
        with Study(Path(scratch)) as study:
            lost = np.size(waits) - study.rows("SELECT count(*) FROM answers")[0][0]
    median, tail, worst = 1000 * np.percentile(waits, [50, 95, 100])
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    print(f"{np.size(waits)} answers, {lost} lost")
    print(f"median {median:.1f} ms, 95th percentile {tail:.1f} ms, slowest {worst:.1f} ms")
    sys.exit(bool(lost) or bool(tail >= 100))


if __name__ == "__main__":
    main()
