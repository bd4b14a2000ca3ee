import pytest

from reticent.cli.answers import deliver
from reticent.store.prediction import Prediction


@pytest.mark.parametrize(
    ("prediction", "table"),
    [
        (Prediction("[b]yes", (-1, 2.5)), "input label logits 1 [b]yes -1.000 2.500"),
        (Prediction("yes", ()), "input label 1 yes"),
        (Prediction(None, (151.25,)), "input value 1 151.25"),
        (Prediction("\x1b[2J", ()), r"input label 1 '\x1b[2J'"),
    ],
)
def test_each_kind_of_answer_is_printed_as_plain_text(prediction, table, capsys):
    deliver([prediction], None, force=False)
    assert capsys.readouterr().out.split() == table.split()
