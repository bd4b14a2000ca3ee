"""The two kinds of failure that a user can act on. Each message names a cause and a remedy."""


class InputError(ValueError):
    """Bad usage, or a bad file, model or option. Commands exit with status 2."""


class PeerError(ConnectionError):
    """The other party or the network failed. Commands exit with status 3."""
