"""Worker processes on loopback, for tests of `MultiWorkerMirroredStrategy`."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path


@contextlib.contextmanager
def two_workers(script, *arguments):
    """Run `script` as each of two workers, and end any that is left at the end of the block."""
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("localhost", 0))
        cluster = {"worker": [f"localhost:{each.getsockname()[1]}" for each in (first, second)]}
    tests = Path(__file__).parent
    path = os.pathsep.join([str(tests), str(tests.parent)])
    workers = []
    try:
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            environment = {**os.environ, "TF_CONFIG": config, "PYTHONPATH": path}
            workers.append(subprocess.Popen([sys.executable, script, *arguments], env=environment))
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
