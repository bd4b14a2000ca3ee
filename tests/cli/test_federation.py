"""`cotrain coordinate` and `cotrain join` as separate processes, some of which are killed."""

import json
import multiprocessing
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from federation_parties import Party, messages, patients, wait_until, write_tables
from typer.testing import CliRunner

import reticent
from reticent.cli import app

TABLE = "--pool pool.csv --label state --classes ill,well --test test.csv"
PRIVATE = "--epsilon 1 --epochs 4 --batch-size 10 --mechanism independent --sampling fixed"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables(tmp_path)
    before = set(multiprocessing.active_children())
    yield
    for process in set(multiprocessing.active_children()) - before:
        process.kill()


def coordinate(options, sites=3, table=TABLE, fragile=False):
    command = f"coordinate {table} --sites {sites} --state hub --out run --seed 0 {options}"
    party = Party("hub", command, fragile)
    wait_until(lambda: party.ended() or "Invitations" in party.log)
    return party


def join(number, options="--learner tree", name=None, fragile=False):
    name = name or f"site-{number}"
    command = (
        f"join hub/invites/site-{number}.txt --data {number}.csv --state {name}.state "
        f"--out {name}.run --test test.csv --seed {number - 1} {options}"
    )
    return Party(name, command, fragile)


def simulate(options, sites=3, table=TABLE):
    files = " ".join(f"--site {number + 1}.csv" for number in range(sites))
    return Party("simulator", f"simulate {files} {table} --out simulated --seed 0 {options}")


def finish(*parties):
    wait_until(lambda: all([party.ended() for party in parties]))  # noqa: C419
    return [party.result() for party in parties]


def invite(*arguments):
    outcome = CliRunner().invoke(app, ["invite", *arguments, "--state", "hub", "--json"])
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


def uses():
    return {guest["name"]: guest["used"] for guest in invite("list")["invitations"]}


def assert_like_the_simulator(hub, sites, simulated):
    assert messages("run") == messages("simulated")
    for figure in ("rounds", "bytes", "student_accuracy", "epsilon", "composed_epsilon"):
        assert hub[figure] == simulated[figure]
    assert hub["sites"] == len(sites)
    assert sum(site["bytes"] for site in sites) == simulated["bytes"]
    for site, expected in zip(sites, simulated["sites"], strict=True):
        for figure in ("accuracy", "local_accuracy", "epsilon"):
            assert site[figure] == expected[figure]


def test_a_networked_run_gives_the_simulators_result():
    vote, learners = "--rounds 4 --consensus dawid-skene", ["tree", "forest", "mlp"]
    hub = coordinate(vote)
    sites = [join(n, f"--learner {name} --abstain") for n, name in enumerate(learners, 1)]
    simulator = simulate(f"{vote} --abstain --learner {','.join(learners)}")
    result, simulated, *results = finish(hub, simulator, *sites)
    assert_like_the_simulator(result, results, simulated)
    assert -1 in messages("run")[0]["site-1"]
    assert uses() == dict.fromkeys(["site-1", "site-2", "site-3"], result["rounds"])
    test = pd.read_csv("test.csv")
    models = {"run/student": result["student_accuracy"]}
    models["site-3.run/sites/site-3"] = results[2]["accuracy"]
    for folder, accuracy in models.items():
        labels = [answer.label for answer in reticent.load(folder).predict(test)]
        assert (labels == test.state).mean() == pytest.approx(accuracy)
        assert accuracy > 0.75
    assert {Path(state).stat().st_mode & 0o777 for state in ("hub", "site-1.state")} == {0o700}
    # With the coordinator gone, a site can still write its model again.
    shutil.rmtree("site-3.run")
    assert join(3, "--learner mlp --abstain").result() == results[2]


def test_killing_every_party_at_every_moment_changes_nothing_and_spends_nothing_twice():
    vote = "--rounds 3 --student tree --deadline 120 --quorum 2"
    hub = coordinate(vote, sites=2, fragile=True)
    sites = [
        join(1, f"--learner linear {PRIVATE}", fragile=True),
        join(2, f"--learner tree {PRIVATE}"),
    ]
    simulator = simulate(f"--rounds 3 --student tree --learner linear,tree {PRIVATE}", sites=2)
    result, simulated, *results = finish(hub, simulator, *sites)
    assert min(hub.deaths, sites[0].deaths) > 15
    assert result["rounds"] == 3
    assert result["epsilon"] == pytest.approx(1, abs=0.01)
    assert_like_the_simulator(result, results, simulated)
    assert len(set(sites[0].votes_sent())) == 3 < len(sites[0].votes_sent())
    weights = "sites/site-1/model.safetensors"
    assert Path("site-1.run", weights).read_bytes() == Path("simulated", weights).read_bytes()


def test_label_noise_is_drawn_once_a_round_however_often_the_site_dies():
    hub = coordinate("--rounds 2 --student tree", sites=2)
    noise = "--learner tree --epsilon 8 --label-noise xor --sensitivity 1"
    sites = join(1, noise, fragile=True), join(2, noise)
    result, *_ = finish(hub, *sites)
    assert len(set(sites[0].votes_sent())) == 2 < len(sites[0].votes_sent())
    assert (result["epsilon"], result["conditional"]) == (8, True)
    assert reticent.load("site-1.run/sites/site-1").card["epsilon"] is None


def test_a_quorum_goes_on_without_a_dead_site_which_then_rejoins():
    hub = coordinate("--rounds 6 --student tree --quorum 2 --deadline 1")
    noise = "--learner tree --epsilon 8 --label-noise xor --sensitivity 1"  # It never settles.
    dead = join(3, "--learner linear")
    wait_until(lambda: uses()["site-3"])
    dead.kill()
    sites = [join(1, noise), join(2, noise)]
    wait_until(lambda: "Round 2: 2 votes" in hub.log)
    hub.kill()
    wait_until(lambda: "Waiting up to" in sites[0].log)
    hub = coordinate("--rounds 6 --student tree")
    dead.start()
    result, *_, rejoined = finish(hub, *sites, dead)
    took_part = ["site-3" in message for message in messages("run")]
    assert (took_part[0], took_part[1], took_part[-1]) == (True, False, True)
    assert rejoined["rounds"] == result["rounds"] == 6
    # On a busy machine, a live site may be past the deadline too.
    assert re.search(r"Round 2 is overdue\. No vote from (site-[12], )*site-3\.", hub.log)


def test_a_private_site_goes_on_from_its_newest_state_alone():
    coordinate("--rounds 2 --student tree", sites=2)
    site = join(1, PRIVATE)
    wait_until(lambda: uses()["site-1"] == 1)
    assert "Another process is using" in Party("twin", site.command).refusal(2)
    site.kill()
    shutil.copytree("site-1.state", "backup.state")
    other = join(2)
    wait_until(lambda: uses()["site-2"] == 2)
    other.kill()  # The coordinator stays for it.
    join(1, PRIVATE).result()
    for name in ("fresh", "backup"):
        attempt = join(1, PRIVATE, name)
        assert "would spend its epsilon twice" in attempt.refusal(2)
        assert not attempt.votes_sent()
    assert "other rows or settings" in join(1, f"{PRIVATE} --clip 2").refusal(2)
    shutil.rmtree("site-1.state/learner")
    assert "checkpoint in site-1.state/learner is gone" in join(1, PRIVATE).refusal(2)


def test_invitations_decide_who_is_waited_for():
    hub = coordinate("--rounds 2 --student tree")
    invite("add", "site-4", "--quota", "1")
    shutil.copy("hub/invites/site-3.txt", "kept.txt")
    invite("revoke", "site-3")
    revoked = Party("revoked", "join kept.txt --data 3.csv --state revoked.state")
    assert "token is wrong or revoked" in revoked.refusal(3)
    limited = join(4)
    sites = join(1), join(2)
    finish(*sites)
    wait_until(limited.ended)
    invite("revoke", "site-4")
    result = hub.result()
    votes = {voter["name"]: voter["votes"] for voter in result["voters"]}
    assert votes == {"site-1": 2, "site-2": 2, "site-4": 1}


def test_a_site_reads_its_own_untidy_file_and_holds_the_coordinator_to_what_was_agreed():
    hub = coordinate("--rounds 2 --student tree", sites=2)
    patients(300, 7).to_csv("other.csv", index=False)
    Path("secret.toml").write_text('ignore = ["Pulse"]')
    for option, reason in {
        "--pool other.csv": "a different pool than other.csv",
        "--classes ill,well,dead": "classes are 'ill', 'well', not 'ill', 'well', 'dead'",
        "--schema secret.toml": "columns include 'pulse'",
        "--label ward": "columns include 'ward'",
    }.items():
        site = join(1, option)
        assert reason in site.refusal(3)
        assert not site.votes_sent()
    simulated = simulate("--rounds 2 --student tree --learner tree", sites=2).result()
    rows = pd.read_csv("1.csv").replace({"ill": "1", "well": "0"}).iloc[:, ::-1]
    rows.to_csv("1.csv", sep=";", decimal=",", header=False, index=False, encoding="utf-16")
    Path("own.toml").write_text(
        'names = ["state", "pulse", "ward", "age"]\n[label_map]\n1 = "ill"\n0 = "well"'
    )
    sites = join(1, "--learner tree --schema own.toml --pool pool.csv --classes well,ill"), join(2)
    result, *results = finish(hub, *sites)
    assert_like_the_simulator(result, results, simulated)
    other = TABLE.replace("pool.csv", "other.csv")
    Path("hub.log").unlink()
    assert "a different pool" in coordinate("--rounds 2", 2, other).refusal(2)


def test_texts_travel_as_a_pool():
    for name in ("1", "2", "pool", "test"):
        rows = pd.read_csv(f"{name}.csv")
        rows["note"] = rows.ward + " ward, naïve, aged " + (rows.age // 10).astype(int).astype(str)
        rows.to_csv(f"{name}.csv", index=False)
    table, vote = f"{TABLE} --text note", "--rounds 2 --student tree"
    hub = coordinate(vote, 2, table)
    simulator = simulate(f"{vote} --learner tree", 2, table)
    result, simulated, *results = finish(hub, simulator, join(1), join(2))
    assert_like_the_simulator(result, results, simulated)
