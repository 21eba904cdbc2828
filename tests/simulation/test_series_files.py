"""A folder of time series with more in it than the study wants."""

import numpy as np
import pandas as pd
import pytest

from fedaudit.errors import InputError
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from tests.consortium import people, table
from tests.oracles import pooled_permanova


@pytest.fixture
def frame(tmp_path, rng):
    frame = people(rng, (40, 40, 40)).assign(participant_id=[f"sub-{number:02d}" for number in range(1, 121)])
    frame.to_csv(tmp_path / "p.csv", index=False)
    return frame


def audit(folder, pattern):
    pooled = Pooled(folder / "p.csv", f"{folder}/{pattern}", only=["permanova"])
    return simulate(pooled, folder / "out", Terminal(quiet=True), in_process=True, force=True, report=False)


def test_only_a_persons_own_runs_of_one_task_reach_the_verdict(tmp_path, rng, frame):
    def write(name):
        series = rng.normal(size=(40, 4))
        pd.DataFrame(series, columns=[2101.0, 2001.0, 2002.0, 4001.0]).to_csv(tmp_path / name, sep="\t", index=False)
        return np.corrcoef(series.T)[np.triu_indices(4, 1)]

    truth = []
    for participant in frame.participant_id:
        truth.append(np.mean([write(f"{participant}_task-rest_run-{run}.tsv") for run in (1, 2)], axis=0))
    write("sub-900_task-rest_run-1.tsv")
    write("sub-120_task-nback_run-1.tsv")

    with pytest.raises(InputError, match="task-nback, task-rest"):
        audit(tmp_path, "*{id}*.tsv")
    rows = table(audit(tmp_path, "*{id}*task-rest*.tsv"), "permanova")
    (found,) = rows.query(
        "harmonization == 'none' and rows == 'all' and term == 'site' and adjusted_for == 'none'"
    ).pseudo_f
    assert found == pytest.approx(pooled_permanova(np.array(truth), frame.site)[0], rel=1e-6)


def test_a_whole_site_with_another_task_is_refused(tmp_path, frame):
    for participant, site in zip(frame.participant_id, frame.site, strict=True):
        (tmp_path / f"{participant}_task-{'nback' if site == 'S2' else 'rest'}.tsv").touch()
    with pytest.raises(InputError, match=r"different kinds \(task-nback, task-rest\)"):
        audit(tmp_path, "{id}_*.tsv")
