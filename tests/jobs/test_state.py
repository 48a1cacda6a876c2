"""Receipts and locks are found however an output is named, and survive damage."""

import json
from pathlib import Path

import pytest

import scorer
from scorer.jobs.state import StateFolder
from scorer.storage.places import place_of


def test_a_link_to_the_output_shares_its_lock_and_receipts(run):
    run()
    Path("far").mkdir()
    Path("far/link").symlink_to("../out")
    assert run(output="far/link").files["skipped"] == 2
    with StateFolder(place_of("out"), True).locked():
        for output in ("far/link", "out/inner"):
            with pytest.raises(scorer.ScoreError, match="Another run"):
                run(output=output)


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: [],
        lambda stored: stored | {"version": "two"},
        lambda stored: stored | {"receipts": [None]},
        lambda stored: stored | {"receipts": [stored["receipts"][0] | {"counts": ["x"]}]},
    ],
)
def test_damaged_state_means_scoring_again(run, damage):
    run()
    for path in Path(".out.score").glob("*.json"):
        path.write_text(json.dumps(damage(json.loads(path.read_text()))))
    Path(".out.score/backlog").write_text("[]")
    assert run("in/dt=2").not_current[0]["reason"] == "its receipt is damaged"
    assert run().files == {"scored": 1, "skipped": 1, "failed": 0, "gated": 0}
    assert Path("out/_SUCCESS").exists()


def test_version_1_state_beside_a_link_is_moved_and_still_counts(run):
    run()
    Path("link").symlink_to("out")
    Path(".out.score").rename(".link.score")
    for path in Path(".link.score").glob("*.json"):
        stored = json.loads(path.read_text())
        [receipt] = stored["receipts"]
        for key in ("location", "text_columns", "bad_rows_mark"):
            del receipt[key]
        receipt["counts"] = list(receipt["counts"].values())[:8]
        path.write_text(json.dumps(stored | {"version": 1}))
    for output in ("link", "out"):
        assert run(output=output).files["skipped"] == 2
    assert not Path(".link.score").exists()


@pytest.mark.parametrize(
    ("source", "output"), [("in/more/a.csv", "out/more/a.csv"), ("in/more", "out/more")]
)
@pytest.mark.parametrize("is_whole_first", [False, True])
def test_a_run_on_a_folder_and_one_on_a_part_of_it_share_their_receipts(
    run, write, ids, source, output, is_whole_first
):
    write("in/more/a.csv", 4)
    runs = [("in", "out"), (source, output)]
    first, second = runs if is_whole_first else reversed(runs)
    run(*first)
    assert run(*second).files["skipped"] == 1
    write("in/more/a.csv", 4, 5)
    assert run(*second).files["scored"] == 1
    assert run(*first).files["scored"] == 0
    run()
    assert (Path("out/_SUCCESS").exists(), ids()) == (True, [1, 2, 3, 4, 5])


def test_a_run_on_an_inner_output_keeps_out_one_on_the_whole_folder(run):
    run("in/dt=1/a.csv", "out/dt=1/a.csv")
    inner = StateFolder(place_of("out/dt=1/a.csv"), is_folder=False)
    with inner.locked(), pytest.raises(scorer.ScoreError, match="Another run"):
        run()
