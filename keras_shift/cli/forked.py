"""Doing independent work in forked processes, which start with TensorFlow already imported.

A fork has none of its parent's threads. So the parent must not have run a TensorFlow operation or
OpenMP code, whose thread pools a child would wait for without end.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def forked_map(
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    group_of: Callable[[Item], Hashable],
    processes: int,
) -> Generator[Answer, None, list[Item]]:
    """`work` of each item, in the order in which they end. A group's items share one process.

    This process shows the children's warnings. Closing the generator ends the children.

    Returns:
        The items that are left undone, because a child died.
    """
    groups = list(map(group_of, items))
    undone = dict(enumerate(items))
    owners: dict[Hashable, Connection] = {}
    busy: dict[Any, int] = {}

    def hand_out(pipe: Connection) -> None:
        for index in undone:
            if owners.setdefault(groups[index], pipe) is pipe:
                with contextlib.suppress(ConnectionError):
                    pipe.send(index)
                    busy[pipe] = index
                return

    with _children(lambda index: work(items[index]), min(processes, len(set(groups)))) as pipes:
        for pipe in pipes:
            hand_out(pipe)
        while busy:
            ready: Any = wait(list(busy))[0]
            index = busy.pop(ready)
            try:
                answer, messages = ready.recv()
            except (EOFError, OSError):
                continue
            del undone[index]
            hand_out(ready)
            for message in messages:
                warnings.warn(message, stacklevel=1)
            yield answer
    return list(undone.values())


@contextlib.contextmanager
def _children(work: Callable[[int], object], count: int) -> Iterator[list[Connection]]:
    context = multiprocessing.get_context("fork")
    pipes: list[Connection] = []
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            ours, theirs = context.Pipe()
            pipes.append(stack.enter_context(ours))
            child = context.Process(target=_serve, args=(work, theirs), daemon=True)
            with theirs:
                child.start()
            stack.callback(child.join)
            stack.callback(child.kill)
        yield pipes


def _serve(work: Callable[[int], object], pipe: Connection) -> None:
    import tensorflow as tf
    from threadpoolctl import threadpool_limits

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    sys.stderr = sys.__stderr__  # a progress bar's stand-in may have been forked with its lock held
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        tf.config.threading.set_inter_op_parallelism_threads(1)
    except RuntimeError:  # TensorFlow had started in the parent
        return
    threadpool_limits(1)  # idle BLAS and OpenMP threads would spin on the other processes' cores
    messages: list[str] = []
    warnings.showwarning = lambda message, *_, **__: messages.append(str(message))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            pipe.send((work(pipe.recv()), messages))
            messages.clear()


def _end_with_parent() -> None:
    """A parent that is killed cannot end its children."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
