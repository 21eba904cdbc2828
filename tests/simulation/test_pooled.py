"""Pooled files that differ in form alone give one audit."""

import numpy as np
import pandas as pd
import pytest

from fedaudit.errors import InputError
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.partition import partition_by_site
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.simulate import simulate
from fedaudit.terminal import Terminal
from tests.consortium import column_names, embeddings, one, people, table, write_pooled


def pseudo_f(folder, participants, features):
    pooled = Pooled(folder / participants, features={"x": folder / features}, only=["permanova"])
    results = simulate(pooled, folder / "out", Terminal(quiet=True), in_process=True, force=True, report=False)
    rows = table(results, "permanova").set_index(["harmonization", "rows", "term", "adjusted_for"])
    return rows.pseudo_f.sort_index()


def test_site_codes_order_spelling_and_container_change_nothing(tmp_path, rng):
    frame = people(rng, (40, 47, 53)).assign(participant_id=[f"sub-{n:04d}" for n in range(140)])
    x = embeddings(rng, frame, width=6)
    features = pd.DataFrame(x, frame.participant_id, column_names(x))
    frame.to_csv(tmp_path / "p.tsv", sep="\t", index=False)
    features.to_csv(tmp_path / "x.tsv", sep="\t")
    clean = pseudo_f(tmp_path, "p.tsv", "x.tsv")

    untidy = frame.assign(
        participant_id=range(140),
        site=frame.site.map({"S0": 10, "S1": 3, "S2": 7}),
        sex=frame.sex.map({"F": "female", "M": "Male"}),
        diagnosis=np.where(frame.index % 7, frame.diagnosis, frame.diagnosis.str.upper() + "."),
    )
    untidy.sample(frac=1, random_state=0).rename(columns=str.title).to_excel(tmp_path / "p.xlsx", index=False)
    for participant, row in features.iterrows():
        row.iloc[rng.permutation(6)].to_frame().T.to_csv(tmp_path / f"{participant}.csv", index=False)
    pd.testing.assert_series_equal(pseudo_f(tmp_path, "p.xlsx", "{id}.csv"), clean, rtol=1e-9, atol=0)


def test_nodes_may_store_their_columns_in_different_orders(tmp_path, rng):
    frame = people(rng, (40, 47, 53))
    write_pooled(tmp_path, frame, x := embeddings(rng, frame, width=6))
    pooled = Pooled(tmp_path / "participants.tsv", features={"x": tmp_path / "x.tsv"}, only=["permanova"])
    consortium = write_deployment(pooled, tmp_path, tmp_path / "out", print)
    with np.load(path := consortium.site_files["S1"].with_name("features-0.npz")) as held:
        turned = {"ids": held["ids"][::-1], "columns": held["columns"][::-1], "values": held["values"][::-1, ::-1]}
    np.savez(path, **turned)
    results = consortium.open().run().results
    found = one(results, "permanova", harmonization="none", rows="all", term="site", adjusted_for="none")
    within = np.square(x - pd.DataFrame(x).groupby(frame.site).transform("mean").to_numpy()).sum()
    assert found.r2 == pytest.approx(1 - within / np.square(x - x.mean(axis=0)).sum(), rel=1e-9)


def test_sex_as_numbers_is_never_guessed(tmp_path, rng):
    frame = people(rng)
    frame["sex"] = (frame.sex == "M") + (frame.site == "S1").astype(int)
    frame.to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(InputError, match=r"sex as numbers \(0, 1, 2\)"):
        partition_by_site(Pooled(tmp_path / "p.csv", features={"x": tmp_path}), print)


def test_sites_that_differ_in_punctuation_alone_are_pointed_out(tmp_path, rng):
    people(rng).replace({"S0": "Peking_1", "S1": "Peking 1"}).assign(f=1.5).to_csv(tmp_path / "p.csv", index=False)
    partition_by_site(Pooled(tmp_path / "p.csv", features={"x": tmp_path / "p.csv"}), (said := []).append)
    assert "levels of site: Peking 1, Peking_1" in said[0]
