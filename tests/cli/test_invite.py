import json

import pytest
from net.echo import ask, serving
from typer.testing import CliRunner

from reticent.cli import app
from reticent.errors import PeerError
from reticent.net.greeting import join
from reticent.net.invitation import Invitation


def invite(state, *arguments):
    return CliRunner().invoke(app, ["invite", *arguments, "--state", str(state)])


def test_add_list_and_revoke_act_on_a_running_server(tmp_path):
    with serving(tmp_path):
        added = invite(tmp_path, "add", "clinic", "--quota", "3", "--json")
        invitation = Invitation.read(json.loads(added.stdout)["invitation"])
        with join(invitation) as channel:
            ask(channel, count=2)
            assert invite(tmp_path, "revoke", "clinic").exit_code == 0
            with pytest.raises(PeerError, match="revoked"):
                ask(channel)
    listed = invite(tmp_path, "list", "--json")
    assert json.loads(listed.stdout)["invitations"] == [
        {"name": "clinic", "quota": 3, "used": 2, "revoked": True},
        {"name": "default", "quota": None, "used": 0, "revoked": False},
    ]
    assert listed.stderr.splitlines()[1].split() == ["clinic", "2", "3", "revoked"]
    assert invitation.token not in added.output + listed.output


def test_mistakes_exit_with_2_and_create_nothing(tmp_path):
    result = invite(tmp_path / "typo", "add", "clinic")
    assert (result.exit_code, "No server has run" in result.stderr) == (2, True)
    assert not (tmp_path / "typo").exists()
    with serving(tmp_path):
        result = invite(tmp_path, "revoke", "nobody")
    assert (result.exit_code, "No invitation is named 'nobody'" in result.stderr) == (2, True)
