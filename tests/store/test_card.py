import pytest

from reticent.errors import InputError
from reticent.store.card import PrivacyCard
from reticent.store.folder import read_card, write_card

SITE = PrivacyCard(
    stage="site 1",
    epsilon=2,
    delta=1e-6,
    unit="one row",
    adjacency="zero-out",
    mechanism="dense",
    sampling="fixed",
    public=["the schema"],
)


def test_a_card_keeps_its_earlier_stages(tmp_path):
    assert read_card(tmp_path) is None
    card = PrivacyCard(stage="cotrain", epsilon=None, earlier_stages=[SITE])
    write_card(tmp_path, card)
    assert PrivacyCard.parse(read_card(tmp_path), "The card") == card


@pytest.mark.parametrize(
    "fault", [{"epsilon": float("inf")}, {"epsilon": -1}, {"delta": 1}, {"adjacency": None}]
)
def test_a_meaningless_guarantee_is_refused(fault):
    with pytest.raises(InputError, match=next(iter(fault))):
        SITE.replace(**fault)
