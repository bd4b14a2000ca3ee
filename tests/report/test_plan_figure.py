import numpy as np
import pytest

from reticent.dp import plan
from reticent.report import plan_figure as module
from reticent.report.plan_figure import plan_figure


def drawn(found):
    panels = plan_figure(found).axes
    matrices = [np.asarray(axes.images[0].get_array()) for axes in panels if axes.images]
    return *matrices, [line for axes in panels for line in axes.lines]


@pytest.mark.parametrize("name", ["dense", "banded", "blt", "tree"])
@pytest.mark.parametrize(("most", "shown"), [(24, 24), (20, 10)])
def test_the_matrices_shown_are_a_factorization(name, most, shown, monkeypatch):
    monkeypatch.setattr(module, "MOST_STEPS_SHOWN", most)
    found = plan(24, 2, name, momentum=0.5, cooldown=0.7)
    a, b, c, _ = drawn(found)
    assert a == pytest.approx(found.workload.matrix()[:shown, :shown])
    assert b @ c == pytest.approx(a, abs=1e-9)


def test_each_candidate_has_its_error_at_each_step():
    found = plan(24, 2, epsilon=2, delta=1e-6)
    *_, lines = drawn(found)
    errors = [np.sqrt(np.mean(line.get_ydata() ** 2)) for line in lines]
    assert errors == pytest.approx([one.error for one in (found, *found.rejected)])
