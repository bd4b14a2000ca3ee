import numpy as np
import pytest
from two_parties import Pair


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def both():
    """Calls `function(party, *shares)` as the server and as the client of one connection."""
    with Pair() as pair:
        parties = pair.parties()
        yield lambda function, *shares: pair.run(function, parties, *shares)
