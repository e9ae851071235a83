"""Walk the graph that autograd records, which shows how any network is wired."""

from collections.abc import Callable

from torch.autograd.graph import Node


def sources(node: Node) -> list[Node]:
    return [source for source, _ in node.next_functions if source]


def upstream(end: Node | None, stop: Callable[[Node], bool] = lambda node: False) -> set[Node]:
    """`end` and the operations that lead to it. A path ends with the first for which `stop` holds."""
    found: set[Node] = set()
    waiting = [end] if end else []
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [] if stop(node) else sources(node)
    return found
