"""The inference server: one model, answered encrypted for invited clients."""

from pathlib import Path

from reticent.net.channel import Channel
from reticent.net.endpoint import Listen, open_endpoint
from reticent.net.service import Admit, Service
from reticent.secure.models.served import load_served
from reticent.secure.session import serve_session

DEFAULT_INVITATION = "default"


def open_server(
    model: str | Path, state: Path, listen: Listen, *, max_clients: int, labels_only: bool = False
) -> Service:
    """Loads the model, listens and writes the default invitation. Call `run` on the result."""
    served = load_served(model, labels_only=labels_only)
    endpoint = open_endpoint(state, listen)
    endpoint.access.ensure(DEFAULT_INVITATION)

    def answer(channel: Channel, admit: Admit) -> None:
        serve_session(channel, served, admit)

    return Service(endpoint, answer, max_clients)
