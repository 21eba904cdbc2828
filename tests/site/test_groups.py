"""Groups and batches at a node on disk: later runs, exports and `check`. All data are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest

from fedaudit.config.policy import HolderPolicy, Policy
from fedaudit.config.site import Data, read_study
from fedaudit.config.study import Study
from fedaudit.disclosure.history import Change, History
from fedaudit.errors import InputError
from fedaudit.inputs.account import Account
from fedaudit.inputs.reserve import reserved
from fedaudit.protocol.keys import new_key, save_key
from fedaudit.results.schema import read_results
from fedaudit.simulation.cautions import add_cautions
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.site.check.inspection import inspect_site
from fedaudit.site.earlier_runs import with_cover
from fedaudit.site.export import Export, export_rows
from fedaudit.site.loading import NodeData, load_cohorts, load_site, read_node_data
from fedaudit.terminal import Terminal
from tests.designs import sessions, write_sessions
from tests.site.test_export import fedaudit, read

BY_PERSON = {"groups": "participant_id"}


def served(folder, frame, x, sites=("S0",), **terms):
    """Put a run of one node on record, and return what its operator was asked."""
    write_sessions(folder, frame, x)
    variables = {"age": {}, "sex": {"levels": ["F", "M"]}, "diagnosis": {"levels": ["control", "patient"]}}
    nodes = {"here": {"sites": sites, "key": "a"}, "there": {"sites": ["T"], "key": "b"}}
    study = Study.model_validate({"features": ["x"], "variables": variables, "nodes": nodes, **terms})
    data = Data(participants=folder / "participants.tsv", features={"x": folder / "x.tsv"})
    cohorts, _ = load_cohorts(study, data, sites)
    history = History(folder, study, cohorts, 5)
    differences = history.differences()
    history.record()
    return {difference.change: difference for difference in differences}


def test_a_new_session_is_no_new_person(tmp_path):
    frame, x = sessions(np.random.default_rng(0), per_person=(3,), people=60)
    is_early = (frame.session_id != "ses-03").to_numpy()
    assert not served(tmp_path, frame[is_early], x[is_early], **BY_PERSON)
    assert not served(tmp_path, frame[is_early], x[is_early], **BY_PERSON)
    assert set(served(tmp_path, frame, x, **BY_PERSON)) == {Change.VALUES}


def test_people_are_known_again_when_every_id_is_new(tmp_path):
    frame, x = sessions(np.random.default_rng(1), per_person=(2,), people=60)
    frame = frame.assign(participant_id=[f"scan{row}" for row in range(120)], person=frame.participant_id)
    served(tmp_path, frame[::2], x[::2], groups="person")
    differences = served(tmp_path, frame[3::2], x[3::2], groups="person")
    assert differences[Change.PEOPLE].smallest == 1


@pytest.mark.parametrize("order", [1, -1])
def test_declaring_groups_or_dropping_them_needs_consent(tmp_path, order):
    frame, x = sessions(np.random.default_rng(2), per_person=(8,), people=30)
    frame["participant_id"] += "_" + frame.pop("session_id")
    frame["split"] = np.where(frame.index < 80, "test", "train")
    first, second = [{}, BY_PERSON][::order]
    served(tmp_path, frame, x, **first)
    differences = served(tmp_path, frame, x, **second)
    assert Change.PEOPLE in differences
    if second:
        assert differences[Change.PEOPLE].smallest == 1


@pytest.mark.parametrize("order", [1, -1])
def test_dividing_a_site_into_batches_or_joining_them_needs_consent(tmp_path, order):
    frame, x = sessions(np.random.default_rng(3), per_person=(1,), people=60)
    frame["scanner"] = np.where(frame.index < 2, "old", "new")
    frame["split"] = np.where(frame.index % 3, "train", "test")
    divided = {"sites": ["S0 / new", "S0 / old"], "batch": "scanner"}
    first, second = [{}, divided][::order]
    served(tmp_path, frame, x, analyses=["permanova"], **first)
    assert served(tmp_path, frame, x, analyses=["permanova"], **second)[Change.VALUES].smallest < 5


def deploy(folder, frame, x, **study):
    write_sessions(folder, frame, x)
    pooled = Pooled(folder / "participants.tsv", None, {"x": folder / "x.tsv"}, None, ["cohort"], overrides=study)
    return write_deployment(pooled, folder, folder / "out", lambda note: None)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The site file of S0, its output folder and the results, in a study of families with batches."""
    folder = tmp_path_factory.mktemp("run")
    frame, x = sessions(np.random.default_rng(4), per_person=(2, 2, 2), people=160, width=8)
    frame["family"] = frame.index // 4
    frame["scanner"] = np.where((frame.site == "S1") & (frame.family % 2), "old", "new")
    harmonizers = {"combat": {}, "hidden": {"method": "blend"}}
    deployment = deploy(folder, frame, x, groups="family", batch="scanner", harmonizers=harmonizers)
    results = deployment.open().run().results
    return deployment.site_files["S0"], folder / "out/S0", results


def test_head_counts_are_of_groups(run):
    _, out, results = run
    sizes = {site.site: site.n_train + site.n_test for site in results.sites}
    assert sizes == {"S0": 80, "S1 / new": 40, "S1 / old": 40, "S2": 80}
    assert len(read(out / "harmonized/x_combat.tsv")) == 320


def test_an_export_has_one_row_of_each_group_and_none_of_a_reserved_one(run, tmp_path):
    site, out, _ = run
    group_of = read(out / "groups.tsv").group
    shared = group_of[read(out / "harmonized/x_hidden.tsv").index]
    assert len(shared) == shared.nunique() == 72
    fedaudit("export", site, "x", "--harmonizer", "combat", "--out", tmp_path / "rows.tsv")
    ids = read(out / "harmonized/x_combat.tsv").reset_index().set_index("f0").participant_id
    assert sorted(group_of[ids[read(tmp_path / "rows.tsv").f0]]) == sorted(shared)


def test_with_cover_a_withdrawal_takes_other_whole_groups_along(run, tmp_path):
    site = load_site(run[0]).model_copy(update={"cover_changes": True, "policy": Policy()})
    study = read_study(site)
    (before,), _ = load_cohorts(study, site.data, ["S0"])
    frame = pd.read_csv(site.data.participants, sep="\t")
    traces = pd.DataFrame({"part": before.parts, "probe": before.probes, **before.variables}, before.groups)
    traces = traces.drop(columns="age").assign(reserved=reserved(before, study))
    leaver = traces.groupby(list(traces)).part.transform("size").idxmax()
    frame[frame.family != int(leaver)].to_csv(tmp_path / "fewer.tsv", sep="\t", index=False)
    data = site.data.model_copy(update={"participants": tmp_path / "fewer.tsv"})
    (after,) = with_cover(site, study, NodeData(*load_cohorts(study, data, ["S0"]))).cohorts
    assert len(set(before.groups) - set(after.groups)) >= 5
    assert set(after.others.groups) == set(after.groups) and len(after.others.ids) == 3 * len(after.ids)
    assert after.account.n_taking_part == 4 * len(after.ids)


def test_a_node_tells_its_operator_and_whoever_simulates_of_near_copies(tmp_path):
    frame, x = sessions(np.random.default_rng(5))
    frame = frame.drop(columns="session_id").assign(participant_id=[f"p{row}" for row in range(len(frame))])
    deployment = deploy(tmp_path, frame, x, harmonizers={})
    assert "nearly the same" in " ".join(fedaudit("check", deployment.site_files["S0"]).split())
    consortium = deployment.open()
    # As the nodes' processes report it to the one that simulates.
    reported = [json.loads(json.dumps(node.account.model_dump())) for node in consortium.nodes.values()]
    account_of_nodes = Account.merged(Account(**each) for each in reported)
    assert "nearly the same" in account_of_nodes.lines()[0]
    output = consortium.run()
    assert "undeclared_groups" not in [note.code for note in output.results.coded_notes]
    output.write(tmp_path / "results", report=False)
    add_cautions(tmp_path / "results", account_of_nodes.cautions)
    told = read_results(tmp_path / "results/results.json")
    assert (told.coded_notes[0].code, told.coded_notes[0].sites) == ("undeclared_groups", ("S0", "S1", "S2"))
    assert "undeclared_groups" in set(pd.read_csv(tmp_path / "results/tables/findings.tsv", sep="\t").rule)


def test_harmonize_takes_sessions_but_not_for_blend(run):
    _, out, _ = run
    folder = out.parents[1]
    frame = pd.read_csv(folder / "participants.tsv", sep="\t")
    frame[frame.site == "S0"].to_csv(folder / "S0.tsv", sep="\t", index=False)
    files = ["--participants", folder / "S0.tsv", "--features", folder / "x.tsv", "--out", folder / "y.tsv", "--force"]
    fedaudit("harmonize", out / "fits/x_combat.npz", *files)
    again = read(folder / "y.tsv")
    pd.testing.assert_frame_equal(again, read(out / "harmonized/x_combat.tsv").loc[again.index])
    assert len(again) == 320
    with pytest.raises(InputError, match="one row of each person"):
        fedaudit("harmonize", out / "fits/x_hidden.npz", *files)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("design", [{"batch": "scanner"}, BY_PERSON])
def test_an_export_keeps_back_the_reserve_of_a_run_with_another_design(tmp_path, design, order):
    frame, x = sessions(np.random.default_rng(6), per_person=(2, 1, 1), people=100, width=4)
    frame["scanner"] = np.where((frame.site == "S0") & (frame.index < 100), "old", "new")
    is_first = (frame.session_id == "ses-01").to_numpy()
    state = tmp_path / "state"
    shared = []
    for seed, terms in enumerate([{}, design][::order]):
        folder = tmp_path / str(seed)
        folder.mkdir()
        rows = is_first | ("groups" in terms)
        deployment = deploy(folder, frame[rows], x[rows], seed=seed, harmonizers={"b": {"method": "blend"}}, **terms)
        deployment.open().run()
        site = load_site(deployment.site_files["S0"]).model_copy(update={"state": state})
        said = []
        export_rows(site, Export("x"), folder / "rows.tsv", said.append)
        ids = read(site.out / "harmonized/x_b.tsv").reset_index().set_index("f0").participant_id.str[:8]
        shared.append((set(ids), set(ids[read(folder / "rows.tsv").f0])))
    (_, first), (in_second_table, second) = shared
    assert in_second_table - first, "the second run would share some of the first reserve"
    assert second == first & in_second_table
    assert f"earlier exports hold {len(first - in_second_table)} of the 10" in " ".join(said)


IMPUTING = {"variables": {"hand": {"levels": ["left", "right"], "missing": "impute"}}, "harmonizers": {}}


def with_hands(seed):
    frame, x = sessions(np.random.default_rng(seed), per_person=(1, 1, 1), people=120, width=4)
    return frame.assign(hand=np.resize(["left", "right", ""], len(frame))), x


def test_only_a_sites_key_repeats_its_draws(tmp_path):
    site = load_site(deploy(tmp_path, *with_hands(7), **IMPUTING).site_files["S0"])
    study = read_study(site)

    def drawn(reader, **changes):
        (cohort,) = reader(site.model_copy(update=changes), study, Terminal(quiet=True)).cohorts
        return cohort.variables["hand"][2::3].tolist()

    # Counts of the levels, the ids and the study are all that goes into these. A coordinator can guess them.
    (guess,), _ = load_cohorts(study, site.data, ["S0"])
    guessed = guess.variables["hand"][2::3].tolist()
    save_key(new_key(), tmp_path / "other.key")
    assert drawn(read_node_data) != guessed
    assert drawn(read_node_data) != drawn(read_node_data, key=tmp_path / "other.key")
    assert drawn(read_node_data) == drawn(inspect_site)
    assert drawn(read_node_data, policy=HolderPolicy()) == guessed


def test_a_draw_that_changes_with_its_donors_needs_consent(tmp_path):
    frame, x = sessions(np.random.default_rng(8), per_person=(1,), people=60)
    frame["split"] = np.where(frame.index < 40, "train", "test")
    frame.loc[59, "age"] = np.nan
    variables = {"age": {"missing": "impute"}, "sex": {"levels": ["F", "M"]}}
    terms = {"variables": variables, "analyses": ["permanova"]}
    served(tmp_path, frame, x, **terms)
    assert not served(tmp_path, frame, x, **terms)
    assert served(tmp_path, frame[10:], x[10:], **terms)[Change.VALUES].smallest == 1
