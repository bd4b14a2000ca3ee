import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from reticent.errors import InputError, PeerError
from reticent.net.access import Access, Guest
from reticent.net.address import Address
from reticent.net.invitation import Invitation


@pytest.fixture
def access(tmp_path):
    access = Access(tmp_path, create=True)
    access.announce(Address("example.org", 7433), "ab" * 32, 7433)
    return access


def test_a_token_names_its_holder_and_is_not_in_the_database(access, tmp_path):
    clinic, bank = access.add("clinic", 5), access.add("bank")
    assert Access(tmp_path).identify(clinic.token) == Guest("clinic", 5, 0, False)
    assert access.identify(bank.token).name == "bank"
    assert access.identify("0" * 64) is access.identify("") is access.identify("\ud800") is None
    stored = (tmp_path / "access.sqlite").read_bytes()
    assert clinic.token.encode() not in stored
    assert bytes.fromhex(clinic.token) not in stored
    assert Invitation.read(access.file("clinic")) == clinic


def test_a_quota_is_never_overdrawn_by_racing_clients(access, tmp_path):
    token = access.add("clinic", 10).token
    with ThreadPoolExecutor(8) as pool:
        charges = [pool.submit(Access(tmp_path).charge, token, 3) for _ in range(8)]
    refusals = [str(charge.exception()) for charge in charges if charge.exception()]
    assert len(refusals) == 5
    assert all("1 left of its quota of 10, and this needs 3" in text for text in refusals)
    access.charge(token, 1)
    assert access.guests() == [Guest("clinic", 10, 10, False)]


@pytest.mark.parametrize("count", [-1, 1 << 70])
def test_an_impossible_count_changes_nothing(access, count):
    token = access.add("clinic").token
    with pytest.raises(PeerError, match="impossible size"):
        access.charge(token, count)
    assert access.identify(token).used == 0


def test_a_revoked_token_stays_dead_through_restarts_and_reuse_of_its_name(access):
    old = access.add("default").token
    access.revoke("default")
    access.ensure("default")
    assert access.guests() == [Guest("default", None, 0, True)]
    assert not access.file("default").exists()
    new = access.add("default").token
    access.charge(new, 1)
    with pytest.raises(PeerError, match="revoked"):
        access.charge(old, 1)


def test_files_follow_a_move_and_keep_their_tokens(access, caplog):
    kept, handed_over = access.add("clinic"), access.add("bank")
    access.file("bank").unlink()
    access.announce(Address("example.com", 1), "cd" * 32, 1)
    moved = Invitation(Address("example.com", 1), "cd" * 32, kept.token)
    assert Invitation.read(access.file("clinic")) == moved
    assert access.identify(handed_over.token).name == "bank"
    assert "hand out the invitations again" in caplog.text


@pytest.mark.parametrize(
    ("name", "quota", "complaint"),
    [
        ("../up", None, "cannot name"),
        ("", None, "cannot name"),
        ("CLINIC", None, "already invited"),
        ("bank", 0, "A quota lies between"),
    ],
)
def test_a_bad_invitation_is_refused(access, name, quota, complaint):
    access.add("clinic")
    with pytest.raises(InputError, match=complaint):
        access.add(name, quota)
    assert len(access.guests()) == 1


@pytest.mark.usefixtures("access")
def test_a_newer_damaged_or_absent_database_is_refused_by_name(tmp_path):
    path = tmp_path / "access.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match=r"access\.sqlite has format version 2"):
        Access(tmp_path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"Cannot use .*access\.sqlite"):
        Access(tmp_path)
    with pytest.raises(InputError, match="No server has run"):
        Access(tmp_path / "elsewhere")
