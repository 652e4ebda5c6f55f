"""examples/bottleneck.py, on features that two hidden causes explain."""

import numpy as np
import pytest

from helpers.processes import ROOT, run_python
from seqwire import kaldi

EXAMPLE = ROOT / "examples" / "bottleneck.py"


def test_the_archive_holds_the_causes_of_each_frame(server, tmp_path, rng):
    causes = {f"utt{n}": rng.standard_normal((frames, 2)) for n, frames in enumerate([90, 1, 140])}
    mixing = rng.standard_normal((2, 40)) * 5
    features = {key: 20 + each @ mixing for key, each in causes.items()}
    kaldi.write_table(tmp_path / "feats.ark", features, scp=tmp_path / "feats.scp")
    done = run_python(
        EXAMPLE, tmp_path / "feats.scp", tmp_path / "out.ark", "--dim", 2, "--steps", 200,
        env={"SEQWIRE_ADDRESS": server.address},
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    errors = [float(line.split()[-1]) for line in done.stdout.splitlines()]
    assert errors[0] > 1 > 0.2 > errors[-1]

    codes = dict(kaldi.read_table(tmp_path / "out.ark"))
    assert [(key, each.shape) for key, each in codes.items()] == [
        (key, each.shape) for key, each in causes.items()
    ]
    found, wanted = (np.concatenate(list(table.values())) for table in (codes, causes))
    _, unexplained, *_ = np.linalg.lstsq(np.c_[found, np.ones(len(found))], wanted)
    assert (unexplained < 0.2 * len(wanted)).all()


@pytest.mark.parametrize("table", [{}, {"a": [1.0]}, {"a": [[1.0]], "b": [[1.0, 2.0]]}])
def test_a_table_that_is_not_features_is_explained(tmp_path, table):
    kaldi.write_table(tmp_path / "feats.ark", table)
    done = run_python(EXAMPLE, tmp_path / "feats.ark", tmp_path / "out.ark")
    assert "all with one number of columns" in done.stderr
