"""The `conca potts` commands."""

import numpy as np
import pandas as pd
import pytest

import conca


def test_commands_agree_with_the_library(runner, tmp_path):
    states = np.random.default_rng(0).integers(4, size=(100, 12))
    states[:, 8] = states[:, 1]
    rows = ["".join(row) for row in np.array(list("ACGU"))[states]]
    (tmp_path / "family.fa").write_text("".join(f">{i}\n{row}\n" for i, row in enumerate(rows)))
    summary = runner.read_json("potts fit family.fa -o model --method pseudo_likelihood")
    assert (summary["sequences"], summary["columns"], summary["molecule"]) == (100, 12, "rna")
    machine = conca.load("model")

    assert runner.read_json("potts contacts model -n 1")["contacts"] == [
        {"i": 2, "j": 9, "score": pytest.approx(machine.score_contacts()[1, 8])}
    ]
    runner.run_successfully("potts mutations model family.fa -o scan.csv")
    scan = pd.read_csv("scan.csv")
    assert len(scan) == 12 * 4
    last_row = scan.iloc[-1]
    assert last_row["wild_type"] == rows[0][-1]
    assert last_row["score"] == pytest.approx(
        machine.score_mutations(rows[0]).loc[11, last_row["symbol"]]
    )
    assert f"{last_row['score']:.4f}" in runner.run_successfully(f"potts mutations model {rows[0]}")
    for prefix in ("-", "--", ".", "-.", ".A.."):
        gapped_row = prefix + rows[0][len(prefix) :]
        runner.run_successfully(f"potts mutations model {gapped_row} -o gapped.csv")
        assert pd.read_csv("gapped.csv")["wild_type"][0] == "-"
    for wild_type in ("missing.fa", "ACGU.ACGUA"):
        error = runner.read_error(f"potts mutations model {wild_type}")
        assert "is not an existing file, and as a sequence it has 10 columns, expected 12" in error

    runner.run_successfully("potts sample model -n 4 --seed 1 -o new.fa")
    assert list(conca.read_alignment("new.fa")) == machine.sample(4, seed=1)
    assert "is an input file" in runner.read_error("potts sample model -o model")
    assert "--min-separation" in runner.read_error("potts contacts model --min-separation 0")
