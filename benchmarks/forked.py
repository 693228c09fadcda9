"""Doing independent work in forked processes, which start with TensorFlow already imported.

A fork has none of its parent's threads. So the parent must not have run a TensorFlow operation or
OpenMP code, whose thread pools a child would wait for without end.
"""

import contextlib
import multiprocessing
import signal
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def forked_map(
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    group_of: Callable[[Item], Hashable],
    processes: int,
) -> Iterator[Answer]:
    """`work` of each item, in the order in which they end. A group's items share one process.

    This process shows the children's warnings, and does what a child that died has left undone.
    Closing the iterator ends the children.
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
    if undone:
        warnings.warn(
            "a process ended early, so its runs are done one at a time. If memory ran out, lower "
            "--processes.",
            stacklevel=1,
        )
    yield from map(work, undone.values())


@contextlib.contextmanager
def _children(work: Callable[[int], object], count: int) -> Iterator[list[Connection]]:
    context = multiprocessing.get_context("fork")
    pipes: list[Connection] = []
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            ours, theirs = context.Pipe()
            pipes.append(stack.enter_context(ours))
            child = context.Process(target=_serve, args=(work, theirs, pipes), daemon=True)
            with theirs:
                child.start()
            stack.callback(child.join)
            stack.callback(child.kill)
        yield pipes


def _serve(work: Callable[[int], object], pipe: Connection, parents: list[Connection]) -> None:
    import tensorflow as tf
    from threadpoolctl import threadpool_limits

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    for end in parents:  # so that `pipe` breaks when the parent is gone
        end.close()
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
