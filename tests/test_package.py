import subprocess
import sys

import reticent


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, reticent; print({'numpy', 'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_stages_are_reached_from_the_package():
    entries = reticent.dp.plan, reticent.cotrain.simulate, reticent.secure.connect, reticent.load
    assert all(map(callable, entries))
    assert not hasattr(reticent, "absent")
