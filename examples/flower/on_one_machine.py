"""Run the app beside this file on loopback, with a real SuperLink and a SuperNode for each site.

python examples/flower/on_one_machine.py START.keras OUT.keras SITE.csv SITE.csv ...
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"


def free_port() -> str:
    with socket.create_server((HOST, 0)) as server:
        return str(server.getsockname()[1])


def wait_for(port: str) -> None:
    for _ in range(600):
        with contextlib.suppress(OSError), socket.create_connection((HOST, int(port))):
            return
        time.sleep(0.2)
    raise TimeoutError("The SuperLink did not start.")


def main(start: Path, out: Path, *sites: Path) -> None:
    with contextlib.ExitStack() as stack:
        home, link = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
        connection = f'[superlink.here]\naddress = "{HOST}:{link}"\ninsecure = true\n'
        Path(home, "config.toml").write_text(connection)
        os.environ.update(FLWR_HOME=home, FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

        def launch(program: str, *words: str) -> None:
            process = stack.enter_context(subprocess.Popen([program, "--insecure", *words]))
            stack.callback(process.terminate)

        launch("flower-superlink", "--port", link, "--disable-runtime-dependency-installation")
        wait_for(link)
        for site in sites:
            own = "--port", free_port(), "--node-config", f"data={json.dumps(str(site))}"
            launch("flower-supernode", "--superlink", f"{HOST}:{link}", *own)
        config = f"start={json.dumps(str(start))} out={json.dumps(str(out))} sites={len(sites)}"
        app = str(Path(__file__).parent)
        subprocess.run(["flwr", "run", app, "here", "--run-config", config, "--stream"], check=True)


if __name__ == "__main__":
    main(*(Path(name).absolute() for name in sys.argv[1:]))
