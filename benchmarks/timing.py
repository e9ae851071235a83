"""Time our code beside its peers, taking turns so that a busy or throttled machine slows all alike."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

Clock = Callable[[], float]


class Row(NamedTuple):
    """Seconds for the same work. `error` is our result's relative L2 distance from the peer's."""

    task: str
    ours: float
    peer: float
    peer_name: str
    error: float | None = None

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


class Timing(NamedTuple):
    ours: float
    peer: float
    peer_name: str
    our_result: Any
    peer_result: Any

    def row(self, task: str, error: float | None = None) -> Row:
        return Row(task, self.ours, self.peer, self.peer_name, error)


def side_by_side(
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any]],
    rounds: int = 3,
    clock: Clock = time.perf_counter,
) -> Timing:
    """The best times of `ours` and of the fastest peer. Only the first round runs every peer.

    Taking the best also discards the first round's warm-up. Each callable must finish any GPU work.
    """

    def timed(work: Callable[[], Any]) -> tuple[float, Any]:
        start = clock()
        result = work()
        return clock() - start, result

    our_time, our_result = timed(ours)
    trials = {name: timed(peer) for name, peer in peers.items()}
    name = min(trials, key=lambda name: trials[name][0])
    peer_time, peer_result = trials[name]
    for _ in range(rounds - 1):
        our_time = min(our_time, timed(ours)[0])
        peer_time = min(peer_time, timed(peers[name])[0])
    return Timing(our_time, peer_time, name, our_result, peer_result)


def print_rows(rows: Iterable[Row]) -> None:
    """A Markdown table, each line as soon as it is measured."""
    print("| Task | Ours (s) | Peer (s) | Peer | Ratio | Error |\n|---|---|---|---|---|---|")
    for row in rows:
        error = "" if row.error is None else f"{row.error:.1e}"
        cells = row.task, f"{row.ours:.3f}", f"{row.peer:.3f}", row.peer_name, f"{row.ratio:.2f}x", error
        print(f"| {' | '.join(cells)} |", flush=True)
