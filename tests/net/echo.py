"""A stand-in for a protocol, served from a thread or, run as a script, from a process."""

import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from reticent.errors import PeerError
from reticent.net.endpoint import Listen, open_endpoint
from reticent.net.service import Service


def echo(channel, admit):
    """For each request: says whether it is admitted, then sends one message back."""
    while request := channel.receive_json(100):
        try:
            with admit(request["count"]):
                channel.send_json({"refused": None})
                channel.send(channel.receive(request["size"]))
        except PeerError as error:
            channel.send_json({"refused": str(error)})


def begin(channel, size, count=1):
    channel.send_json({"count": count, "size": size})
    if reason := channel.receive_json(1000)["refused"]:
        raise PeerError(reason)


def ask(channel, data=b"ping", count=1):
    begin(channel, len(data), count)
    channel.send(data)
    return channel.receive(len(data))


def open_service(state, listen=None, handler=echo, max_clients=4, limits=None):
    endpoint = open_endpoint(state, listen or Listen())
    endpoint.access.ensure("default")
    return Service(endpoint, handler, max_clients, limits)


@contextmanager
def serving(state, **options):
    service = open_service(state, **options)
    thread = threading.Thread(target=service.run, daemon=True)
    thread.start()
    try:
        yield service
    finally:
        service.stop()
        thread.join(120)
        assert not thread.is_alive()


def raw_connection(address):
    return socket.create_connection(astuple(address), timeout=120)


def is_dropped(sock):
    """Waits for that, and raises TimeoutError if it does not come."""
    with suppress(ConnectionResetError):
        while sock.recv(1 << 16):
            pass
    return True


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


if __name__ == "__main__":
    service = open_service(Path(sys.argv[1]))
    print("listening", flush=True)
    service.run()
