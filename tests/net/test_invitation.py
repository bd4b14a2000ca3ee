import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reticent.errors import InputError
from reticent.net.address import Address
from reticent.net.invitation import Invitation

TOKEN = "5e" * 32
INVITATION = Invitation(Address("example.org", 7433), "ab" * 32, TOKEN)


@pytest.mark.parametrize("address", ["example.org:1", "127.0.0.1:65535", "[::1]:7433"])
def test_a_line_reads_back(address):
    invitation = Invitation(Address.parse(address), "ab" * 32, TOKEN)
    assert invitation.line == f"reticent1://{address}/{'ab' * 32}/{TOKEN}"
    assert Invitation.read(invitation.line) == invitation


@pytest.mark.parametrize(
    "address",
    [
        "",
        "host",
        "host:0",
        "host:65536",
        "::1:80",
        "a b:80",
        ":80",
        "a..b:80",
        "[:]:80",
        "1.2.3.999:80",
    ],
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        Address.parse(address)


def test_a_file_may_have_a_byte_order_mark_and_be_wrapped(tmp_path):
    path = tmp_path / "invite.txt"
    path.write_text(f"{INVITATION.line[:72]}\r\n{INVITATION.line[72:]} \r\n", encoding="utf-8-sig")
    assert Invitation.read(path) == Invitation.read(str(path)) == INVITATION


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (INVITATION.line[:-1], "cut short"),
        (INVITATION.line[12:], "cut short"),
        (INVITATION.line.replace("reticent1", "reticent2"), "format version 2"),
        ("no-such-file.txt", "Cannot read the invitation file"),
    ],
)
def test_a_fault_is_named_and_the_token_is_never_shown(line, complaint):
    with pytest.raises(InputError, match=complaint) as caught:
        Invitation.read(line)
    assert TOKEN[:8] not in str(caught.value) + repr(INVITATION)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(0, len(INVITATION.line)), st.integers(0, 3), st.text(max_size=3))
def test_an_edited_line_is_refused_or_read_exactly(position, cut, insert):
    line = INVITATION.line[:position] + insert + INVITATION.line[position + cut :]
    try:
        invitation = Invitation.read(line)
    except InputError:
        return
    assert "".join(line.split()).endswith(f"/{invitation.fingerprint}/{invitation.token}")
