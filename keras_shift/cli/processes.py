"""Calling a function in new processes, which end when this one stops for any reason."""

import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from multiprocessing import connection
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_SECONDS_BETWEEN_LOOKS = 0.25


def answers(
    work: Callable[[Item], Answer], items: Iterable[Item], count: int
) -> Generator[list[Answer], None, None]:
    """Do `work` on each item, in `count` processes. Closing the generator ends them at once.

    It yields the answers that have come since it last did, which may be none, so that the caller
    can show progress. Raises `futures.BrokenExecutor` if a process dies.
    """
    context, waiting = multiprocessing.get_context("spawn"), iter(items)
    lifeline, our_end = context.Pipe(duplex=False)
    with (
        lifeline,
        futures.ProcessPoolExecutor(count, context, _begin, (lifeline,)) as pool,
        our_end,
    ):
        # Each process is given one item at a time. Before Python 3.11.5, a pool whose processes
        # have ended waits for ever to send them the large items in its queue.
        def hand_out(number: int) -> set[futures.Future[Answer]]:
            return {pool.submit(work, item) for item in itertools.islice(waiting, number)}

        # The processes inherit this, so that a Ctrl-C as they start gives no traceback.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            running = hand_out(count)
        finally:
            signal.signal(signal.SIGINT, handler)
        while running:
            ended, running = futures.wait(running, _SECONDS_BETWEEN_LOOKS, futures.FIRST_COMPLETED)
            yield [each.result() for each in ended]
            running |= hand_out(len(ended))


def _begin(lifeline: connection.Connection) -> None:
    """Leave Ctrl-C to the parent, and end when it closes the lifeline, as its death also does."""

    def end_with_parent() -> None:
        connection.wait([lifeline])
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows does not inherit it
    threading.Thread(target=end_with_parent, daemon=True).start()
