"""Tell the user how far a job has got."""

import time
from datetime import timedelta


class Progress:
    """Prints whole lines rather than a bar, because they are mostly read in a job's log."""

    def __init__(self, total: int, done: int = 0, every: float = 10) -> None:
        self.total, self.done, self.every = total, done, every
        self.first: tuple[float, int] | None = None
        self.printed = time.monotonic()

    def advance(self, count: int) -> None:
        now = time.monotonic()
        self.done += count
        # The rate counts from the first result, so that start-up does not inflate the time left.
        self.first = self.first or (now, self.done)
        if now - self.printed < self.every and self.done < self.total:
            return
        self.printed = now
        line = f"{self.done:,} of {self.total:,} photographs"
        if now - self.first[0] > 1:
            rate = (self.done - self.first[1]) / (now - self.first[0])
            line += f", {rate:.3g} a second, {timedelta(seconds=round((self.total - self.done) / rate))} left"
        print(line, flush=True)
