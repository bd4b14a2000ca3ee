"""`reticent serve` as it is left running: behind a proxy, across a network, and for long."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from net.echo import eventually
from table_server import ROWS, answers_rightly, assert_right, run, save_model, server

from reticent.errors import PeerError
from reticent.net.access import Access
from reticent.net.identity import Identity
from reticent.net.invitation import Invitation
from reticent.secure import connect

HAPROXY_CONFIG = Path(__file__).parents[2] / "examples" / "haproxy.cfg"


def program(name):
    path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    return path or pytest.skip(f"{name} is not installed")


def test_two_replicas_behind_haproxy_both_answer_and_either_may_stop(tmp_path):
    haproxy, model = program("haproxy"), save_model(tmp_path)
    states = tmp_path / "first", tmp_path / "second"
    with ExitStack() as stack:
        front = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        public = "--address", f"127.0.0.1:{front.getsockname()[1]}"
        first, invitation = stack.enter_context(server(model, states[0], *public))
        shutil.copytree(*states)
        second, _ = stack.enter_context(server(model, states[1], *public, "--port", "0"))
        addresses = {s.name.upper(): f"127.0.0.1:{Access(s).last_port()}" for s in states}
        proxy = subprocess.Popen(
            [haproxy, "-db", "-f", HAPROXY_CONFIG],
            env=addresses | {"FRONT": f"fd@{front.fileno()}"},
            pass_fds=[front.fileno()],
        )
        stack.enter_context(proxy)
        stack.callback(proxy.kill)

        def inputs_answered():
            return [Access(state).guests()[0].used for state in states]

        with connect(invitation) as one, connect(invitation) as other:
            assert (answers_rightly(one), answers_rightly(other)) == (True, True)
        assert inputs_answered() == [4, 4]

        first.send_signal(signal.SIGTERM)
        assert first.wait() == 0
        with connect(invitation) as one, connect(invitation) as other:
            assert (answers_rightly(one), answers_rightly(other)) == (True, True)
            assert inputs_answered() == [4, 12]
            second.kill()
            # Told by the closing of the connection, and not by a time limit.
            with pytest.raises(PeerError, match=r"Lost the server at \S+ (?!nothing came)"):
                one.predict(ROWS)


@contextmanager
def two_hosts():
    """Prefixes for commands at 192.0.2.1 and 192.0.2.2, which reach each other and nothing else."""
    ip, names = program("ip"), [f"reticent-{os.getpid()}-{number}" for number in (1, 2)]

    def configure(words):
        return subprocess.run([ip, *words.split()], check=True, capture_output=True, text=True)

    with ExitStack() as stack:
        try:
            for name in names:
                configure(f"netns add {name}")
                stack.callback(configure, f"netns delete {name}")
            configure(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
        for number, name in enumerate(names, 1):
            configure(f"-n {name} address add 192.0.2.{number}/30 dev wire")
            configure(f"-n {name} link set wire up")
        yield [(ip, "netns", "exec", name) for name in names]


def test_a_client_in_another_network_namespace_queries_under_the_owners_certificate(tmp_path):
    state, rows, own = tmp_path / "state", tmp_path / "rows.csv", Identity.of_state(tmp_path)
    ROWS.to_csv(rows, index=False)
    options = "--host", "0.0.0.0", "--port", "7433", "--address", "192.0.2.1:7433"
    options += "--cert", own.cert, "--key", own.key
    with (
        two_hosts() as (here, there),
        server(save_model(tmp_path), state, *options, prefix=here) as (_, invitation),
    ):
        answer, _ = run("query", invitation, "--input", rows, prefix=there)
    assert_right(answer)
    assert "Let in the client at 192.0.2.2:" in (state / "log").read_text()
    assert Invitation.read(invitation).fingerprint == own.fingerprint


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_200_queries_in_a_row_leave_memory_flat(tmp_path):
    def megabytes():
        pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def sockets():
        with suppress(FileNotFoundError):
            files = [os.readlink(file) for file in Path(f"/proc/{process.pid}/fd").iterdir()]
            return sum(file.startswith("socket:") for file in files)

    def connection(queries):
        """The memory after each query."""
        with connect(invitation) as remote:
            readings = [megabytes() for _ in range(queries) if remote.predict(ROWS)]
        eventually(lambda: sockets() == listening)
        return readings

    # Large buffers go back to the system when freed, so that what stays is what is in use.
    exact = os.environ | {"MALLOC_MMAP_THRESHOLD_": "500000", "NUMPY_MADVISE_HUGEPAGE": "0"}
    model = save_model(tmp_path, hidden=False)
    with server(model, tmp_path / "state", env=exact) as (process, invitation):
        listening = sockets()
        early = [connection(1)[0] for _ in range(4)]
        long = connection(192)
        late = [connection(1)[0] for _ in range(4)]
    assert Access(tmp_path / "state").guests()[0].used == 200 * len(ROWS)
    # Either is far less than if each query left a ciphertext behind, or each connection its keys.
    assert min(long[-20:]) - max(long[:20]) < 5
    assert min(late[-2:]) - max(early) < 15
