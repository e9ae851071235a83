"""Time our code beside its peers, taking turns so that a busy or throttled machine slows all alike."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import cv2
import torch
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

Clock = Callable[[], float]


class Row(NamedTuple):
    """Seconds for the same work. `error` is our result's relative L2 distance from the peer's."""

    task: str
    ours: float
    peer: float
    peer_name: str
    error: float | None = None
    operations: float | None = None
    """The floating-point operations of the plain network."""

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


class Timing(NamedTuple):
    ours: float
    peer: float
    peer_name: str
    our_result: Any
    peer_result: Any

    def row(self, task: str, error: float | None = None, operations: float | None = None) -> Row:
        return Row(task, self.ours, self.peer, self.peer_name, error, operations)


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


@contextmanager
def one_thread() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        stack.enter_context(threadpool_limits(1))
        torch.set_num_threads(1)
        cv2.setNumThreads(1)
        yield


def count_operations(network: nn.Module, size: int) -> float:
    """Of one forward pass on one square image."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.zeros(1, 3, size, size, device=next(network.parameters()).device))
    return counter.get_total_flops()


def peak_rate(device: torch.device) -> float:
    """float32 operations a second in the faster of a large matrix product and a large convolution."""
    side = 8192 if device.type == "cuda" else 2048
    matrix, images = (
        torch.randn(side, side, device=device),
        torch.randn(side // 512, 512, 64, 64, device=device),
    )
    images = images.contiguous(memory_format=torch.channels_last)
    kernels = images.new_ones(512, 512, 3, 3).contiguous(memory_format=torch.channels_last)
    timing = side_by_side(
        lambda: (matrix @ matrix)[0, 0].item(),
        {"": lambda: nn.functional.conv2d(images, kernels, padding=1)[0, 0, 0, 0].item()},
    )
    return max(2 * side**3 / timing.ours, 2 * images.numel() * 512 * 9 / timing.peer)


def print_rows(rows: Iterable[Row], peak: float) -> None:
    """A Markdown table, each line as soon as it is measured."""
    print("| Task | Ours (s) | Peer (s) | Peer | Ratio | Error | Share of peak |\n" + "|---" * 7 + "|")
    for row in rows:
        against = (f"{row.peer:.3g}", row.peer_name, f"{row.ratio:.2f}x") if row.peer else ("", "none", "")
        error = "" if row.error is None else f"{row.error:.0e}"
        share = f"{row.operations / row.ours / peak:.0%}" if row.operations else ""
        print(f"| {' | '.join((row.task, f'{row.ours:.3g}', *against, error, share))} |", flush=True)
