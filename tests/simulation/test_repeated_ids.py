"""Every site counts from sub-01, so people are joined to their features by site and id."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedaudit
from fedaudit.cli import app
from fedaudit.disclosure.history.runs import describe_run
from fedaudit.errors import InputError
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.probe import Shared, _pooled
from fedaudit.simulation.reading import read_nodes
from fedaudit.terminal import Terminal
from tests.consortium import column_names, embeddings, one, people
from tests.oracles import pooled_combat, pooled_permanova, training

TWO_SITES_AT_A_NODE = {"nodes": {"both": {"sites": ["S0", "S1"]}, "S2": {"sites": ["S2"]}, "S3": {"sites": ["S3"]}}}
SITE_ROW = {"harmonization": "none", "rows": "all", "term": "site", "adjusted_for": "none"}


@pytest.fixture
def data(tmp_path, rng):
    """The participants, their features, and a shuffled table of those with ids and sites. Both are saved."""
    frame = people(rng)
    frame["participant_id"] = [f"sub-{number + 1:02d}" for number in frame.groupby("site").cumcount()]
    x = embeddings(rng, frame, width=4)
    table = frame[["participant_id", "site"]].join(pd.DataFrame(x, columns=column_names(x)))
    table = table.sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "p.csv", index=False)
    table.to_csv(tmp_path / "x.csv", index=False)
    return frame, x, table


def cohorts_of(pooled):
    quiet = Terminal(quiet=True)
    nodes = read_nodes(partition_by_site(pooled, quiet.say), quiet)
    return [cohort for node in nodes.values() for cohort in node.cohorts]


def rows(pooled, name="x"):
    return np.vstack([cohort.features[name].of(sorted(cohort.ids)).values for cohort in cohorts_of(pooled)])


def test_a_node_with_two_sites_runs_and_writes_each_rows_site(tmp_path, data):
    frame, x, _ = data
    pooled = Pooled(tmp_path / "p.csv", features={"x": tmp_path / "x.csv"}, overrides=TWO_SITES_AT_A_NODE)
    consortium = write_deployment(pooled, tmp_path, tmp_path / "out", print).open()
    found = one(consortium.run().results, "permanova", **SITE_ROW)
    assert found.pseudo_f == pytest.approx(pooled_permanova(x, frame.site)[0], rel=1e-9)

    consortium.nodes["both"].write_harmonized()
    keys = ["site", "participant_id"]
    written = pd.read_csv(tmp_path / "out/both/harmonized/x_combat.tsv", sep="\t", index_col=keys).sort_index()
    expected = pd.DataFrame(pooled_combat(x, frame, training(frame)), pd.MultiIndex.from_frame(frame[keys]))
    np.testing.assert_allclose(written, expected.loc[["S0", "S1"]], atol=1e-4)

    command = ["harmonize", tmp_path / "out/both/fits/x_combat.npz", "--features", tmp_path / "x.csv"]
    frame.query("site in ('S0', 'S1')").to_csv(tmp_path / "new.csv", index=False)
    command += ["--participants", tmp_path / "new.csv", "--out", tmp_path / "again.tsv"]
    CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "again.tsv", sep="\t", index_col=keys), written)


def test_the_history_keeps_both_people_who_share_an_id(tmp_path, data):
    pooled = Pooled(tmp_path / "p.csv", features={"x": tmp_path / "x.csv"})
    study = partition_by_site(pooled, print).study
    assert len(describe_run(study, cohorts_of(pooled)).people) == len(data[0])


def test_site_in_a_path_or_a_pattern(tmp_path, data, rng):
    frame, x, table = data
    series = rng.normal(size=(len(frame), 30, 3))
    for site, here in table.groupby("site"):
        (tmp_path / site).mkdir()
        here.drop(columns="site").to_csv(tmp_path / site / "x.csv", index=False)
    for row, person in frame.iterrows():
        np.save(tmp_path / person.site / f"{person.participant_id}.npy", x[row])
        np.savetxt(tmp_path / person.site / f"{person.participant_id}.txt", series[row])
    for source in ("{site}/x.csv", "{site}/{id}.npy"):
        np.testing.assert_allclose(rows(Pooled(tmp_path / "p.csv", features={"x": tmp_path / source})), x, rtol=1e-15)
    pooled = Pooled(tmp_path / "p.csv", f"{tmp_path}/{{site}}/{{id}}.txt", overrides=TWO_SITES_AT_A_NODE)
    expected = [np.corrcoef(one_persons.T)[np.triu_indices(3, 1)] for one_persons in series]
    np.testing.assert_allclose(rows(pooled, "fnc"), expected, atol=1e-12)

    with pytest.raises(InputError, match=r"Put \{site\}"):
        rows(Pooled(tmp_path / "p.csv", f"{tmp_path}/S3/{{id}}.txt"))
    with pytest.raises(InputError, match=r"Put \{site\}"):
        rows(Pooled(tmp_path / "p.csv", features={"x": tmp_path / "S3/{id}.npy"}))
    with pytest.raises(InputError, match="Add a column site"):
        rows(Pooled(tmp_path / "p.csv", features={"x": tmp_path / "S3/x.csv"}))


def test_probe_joins_a_table_from_each_site(tmp_path, data):
    _, x, table = data
    paths = []
    for site, here in table.groupby("site"):
        paths.append(tmp_path / f"{site}.csv")
        here.to_csv(paths[-1], index=False)
    pooled = _pooled(Shared("x", paths, tmp_path / "p.csv"), Terminal(quiet=True))
    np.testing.assert_allclose(rows(pooled), x, rtol=1e-15)


def test_frames_and_arrays(data):
    frame, x, table = data
    keys = ["site", "participant_id"]
    features = {"array": x, "columns": table, "levels": table.set_index(keys), "index": table.drop(columns=keys)}
    result = fedaudit.audit(frame, features, analyses=["permanova"])
    found = result.tables["permanova"].merge(pd.DataFrame([SITE_ROW]))
    assert found.pseudo_f.tolist() == pytest.approx([pooled_permanova(x, frame.site)[0]] * 4, rel=1e-9)
    harmonized = result.harmonized("columns")
    assert harmonized.index.equals(pd.MultiIndex.from_frame(frame[keys]))
    np.testing.assert_allclose(harmonized, pooled_combat(x, frame, training(frame)), atol=1e-4)
    with pytest.raises(InputError, match="Add a column site"):
        fedaudit.audit(frame, {"x": table.drop(columns="site")})


@pytest.mark.parametrize("file", ["p.csv", "x.csv"])
@pytest.mark.parametrize("are_ids_shared", [True, False])
def test_two_sessions_are_refused_by_the_column_that_differs(tmp_path, data, file, are_ids_shared):
    frame, _, table = data
    tables = {"p.csv": frame, "x.csv": table}
    if not are_ids_shared:
        tables = {name: it.assign(participant_id=it.site + it.participant_id) for name, it in tables.items()}
    tables[file] = pd.concat([tables[file].assign(session_id="ses-1"), tables[file].assign(session_id="ses-2")])
    for name, it in tables.items():
        it.to_csv(tmp_path / name, index=False)
    with pytest.raises(
        InputError, match=rf"{file} lists \S+ twice. The rows differ in session_id \('ses-1' and 'ses-2'"
    ):
        rows(Pooled(tmp_path / "p.csv", features={"x": tmp_path / "x.csv"}))
