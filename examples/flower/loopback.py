"""A SuperLink and its SuperNodes on this machine, without TLS, to try a Flower app on."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

Settings = Mapping[str, str]


@contextmanager
def running(
    app: Path, run: Settings, nodes: Sequence[Settings], folder: Path
) -> Iterator[Callable[[], str]]:
    """Submits the app, and yields a function that gives the ServerApp's log.

    All processes work in `folder`, keep their own logs there, and end on exit.
    """
    link = f"127.0.0.1:{_free_port()}"
    home = folder / "flower"
    home.mkdir()
    connection = f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{link}"\n'
    (home / "config.toml").write_text(f"{connection}insecure = true\n")
    environment = os.environ | {
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "NO_PROXY": "127.0.0.1",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    def start(name: str, *command: str) -> subprocess.Popen[bytes]:
        with (folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        stack.callback(_stop, process)
        return process

    def flwr(*arguments: str) -> str:
        start("flwr", "flwr", *arguments).wait()
        return (folder / "flwr.log").read_text()

    with ExitStack() as stack:
        options = "--insecure", "--disable-runtime-dependency-installation"
        superlink = start("superlink", "flower-superlink", *options, "--port", link.split(":")[1])
        while not _is_listening(link):
            if superlink.poll() is not None:
                raise RuntimeError(f"The SuperLink did not start. See {folder}/superlink.log.")
            time.sleep(0.2)
        for number, node in enumerate(nodes, 1):
            options = "--insecure", "--superlink", link, "--port", str(_free_port())
            start(f"node-{number}", "flower-supernode", *options, "--node-config", _pairs(node))
        outcome = json.loads(flwr("run", str(app), "--format", "json", "--run-config", _pairs(run)))
        if not outcome["success"]:
            raise RuntimeError(f"Flower did not take the run: {outcome}")
        yield lambda: flwr("log", outcome["run-id"], "--show")


def _pairs(settings: Settings) -> str:
    return " ".join(f"{key}={json.dumps(value)}" for key, value in settings.items())


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_listening(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # Flower's own children follow their parents.
    process.wait()
