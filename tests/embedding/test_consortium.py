import shutil
import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tomli_w
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.config.embedding import SERIES
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.history import ConsentNeeded, consent_code
from fedaudit.disclosure.history.record import as_pending
from fedaudit.disclosure.ledger import Ledger
from fedaudit.embedding.scaling import Scaling
from fedaudit.errors import FederationError, InputError, PolicyError
from fedaudit.protocol.registry import STATISTICS, Request
from fedaudit.protocol.selection import ALL_ROWS, TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.results.schema import read_results
from fedaudit.simulation.simulate import simulate
from fedaudit.simulation.synthetic_scans import write_scans
from fedaudit.site.accepting import consent
from fedaudit.stats.quartiles import Bins, region_histograms
from fedaudit.terminal import Terminal
from tests.consortium import one
from tests.embedding.conftest import FRAMES, GAINS, GRID, LABELS, SMALL
from tests.embedding.scans.images import SPACE, save
from tests.embedding.test_embed_command import EMBEDDINGS, direct


def ledger(deployment, node="A"):
    return Ledger(deployment.folder / node / "ledger.jsonl").entries()


def histograms(deployment):
    return [d for entry in ledger(deployment) for d in entry.disclosures if d.statistic == "region_histograms"]


@pytest.fixture
def pooling(deployment):
    deployment.study(scaling="consortium")
    return deployment


def test_the_scaling_is_that_of_the_audited_people_pooled(pooling):
    # Each of these would move the quartiles: no age, too short, and a second run.
    listed = pooling.folder / "B.tsv"
    listed.write_text(listed.read_text().replace("B0\t30", "B0\tn/a"))
    pooling.scan("B1_1", pooling.series["B1_1"][:30])
    pooling.scan("B2_2", pooling.series["B3_1"] * 3)
    for name in list(pooling.series):
        pooling.scan(name, pooling.series[name] * [1e-6, 1, 1e6, 0, name < "C", 1])
    results = pooling.audit()

    runs = [x[:FRAMES] for name, x in pooling.series.items() if name not in ("B0_1", "B1_1", "B2_2")]
    pooled = np.vstack([run - run.mean(axis=0) for run in runs])
    scaling = Scaling.read(pooling.folder / "A/scaling.json")
    assert (scaling.median[3], scaling.iqr[3]) == (0, 0)
    for region in (0, 1, 2, 4, 5):
        values = pooled[pooled[:, region] != 0, region]
        # A histogram cannot tell apart the values on either side of a rank, nor those in one bin.
        low, high = np.quantile(values, np.add.outer([-1, 1], len(values) * np.array([0.25, 0.5, 0.75])) / len(values))
        low, high = low - abs(low) * 3 / 256, high + abs(high) * 3 / 256
        assert low[1] <= scaling.median[region] <= high[1]
        assert low[2] - high[0] <= scaling.iqr[region] <= high[2] - low[0]
    assert (results.n_participants, sum(site.left_out for site in results.sites)) == (22, 2)
    assert [(d.release, d.masked_with, d.people) for d in histograms(pooling)] == [("pooled", 2, {"A": 8})] * 2
    assert results.rounds == ledger(pooling)[-1].round and SERIES not in results.provenance.features
    pooling.nodes["A"].write_report()
    assert "region_histograms" in (pooling.folder / "A/report.html").read_text().replace(" ", "_")


def test_a_study_that_carries_its_scaling_embeds_offline(pooling):
    assert "waits for the consortium's scaling" in pooling.embed()
    assert not (pooling.folder / "A" / EMBEDDINGS).exists()
    first = pooling.audit()
    shutil.move(pooling.folder / "A/scaling.json", pooling.folder)
    shutil.rmtree(pooling.folder / "A")
    pooling.study(scaling_file="scaling.json")
    pooling.embed()
    scaling, run = Scaling.read(pooling.folder / "scaling.json"), pooling.series["A0_1"][:FRAMES]
    expected = direct(pooling, (run - run.mean(axis=0) - scaling.median) / scaling.iqr)
    np.testing.assert_allclose(pooling.table(EMBEDDINGS).loc["A0"], expected, atol=1e-5)
    second = pooling.audit()
    for name, rows in first.tables.items():
        pd.testing.assert_frame_equal(pd.DataFrame(second.tables[name]), pd.DataFrame(rows), rtol=1e-10, atol=0)
    assert second.rounds == first.rounds - 3 and not histograms(pooling)
    assert scaling.sha256 in second.provenance.features["m_untrained"].fingerprint["scaling"]
    pooling.study(frames=20)
    with pytest.raises(InputError, match="other series: its frames is 40, and here it is 20"):
        pooling.embed()


@pytest.mark.parametrize("fault", ["atlas", "template", "denoising"])
def test_a_site_that_differs_is_named_before_any_histogram(pooling, fault):
    if fault == "atlas":
        save(pooling.folder / "other.nii", LABELS[::-1], GRID)
        pooling.edit("B.toml", "embedding", atlas="other.nii")
    else:
        pooling.edit("B.toml", "scans", **({"denoised": True} if fault == "denoising" else {"space": "MNI152Lin"}))
    with pytest.raises(FederationError) as stopped:
        pooling.audit()
    for features in ("fnc", "alff", "m_untrained"):
        assert stopped.match(f"the {fault} of {features} is .* at B, but .* at A, C")
    assert [entry.message for entry in ledger(pooling)] == ["hello"]


def test_the_hello_does_not_depend_on_participants(pooling):
    pooling.audit()
    for number in range(2):
        (pooling.folder / f"A{number}_1.nii.gz").unlink()
    with pytest.raises(ConsentNeeded) as stop:
        pooling.connect()
    consent(pooling.folder / "A.toml", consent_code(as_pending(stop.value.differences)))
    pooling.audit()
    first, second = (entry.content["features"] for entry in ledger(pooling) if entry.message == "hello")
    assert first == second and first["m_untrained"]["fingerprint"].keys() >= {"weights", "scaling", "frames", "atlas"}


def test_the_series_answer_nothing_but_histograms_and_only_until_the_scaling(pooling):
    def connect():
        rounds = Rounds(*pooling.connect())
        rounds.shake_hands()
        return rounds

    series, sums = Recipe.of(SERIES, 1200), STATISTICS["sums"]
    with pytest.raises(PolicyError, match="its policy forbids"):
        connect().ask([Request(sums, sums.query(rows=ALL_ROWS, view=series), tuple(GAINS))])
    histogram = Request(region_histograms, Bins(rows=ALL_ROWS, view=series, is_fine=False), tuple(GAINS))
    with pytest.raises(PolicyError, match="its policy forbids"):
        connect().ask([Request(region_histograms, histogram.query, ("A",), separately=True)])
    rounds = connect()
    assert rounds.ask([histogram])[0].counts.sum() == 24 * FRAMES * 6
    rounds.scale(Scaling(made_from=rounds.hellos["A"].features[SERIES].fingerprint, median=[0] * 6, iqr=[1] * 6))
    with pytest.raises(FederationError, match="does not understand"):
        rounds.ask([histogram])
    for rows, view in ((TRAINING_ROWS, series), (ALL_ROWS, Recipe.of("fnc", 15))):
        with pytest.raises(PolicyError, match="its policy forbids"):
            connect().ask([Request(region_histograms, Bins(rows=rows, view=view, is_fine=False), tuple(GAINS))])


def test_a_policy_that_forbids_the_histograms_points_to_per_scan_scaling(pooling):
    pooling.edit("C.toml", "policy", allow_wide=False)
    with pytest.raises(PolicyError, match=r'allow_wide is not set at C.*scaling = "scan"'):
        pooling.audit()
    assert not histograms(pooling)


def test_a_site_whose_scans_are_all_too_short_sits_out(deployment):
    for name in [name for name in deployment.series if name.startswith("C")]:
        deployment.scan(name, deployment.series[name][:30])
    deployment.study(scaling="consortium")
    for node in GAINS:
        deployment.edit(f"{node}.toml", "policy", allow_full_width=True)
    results = deployment.audit()
    assert results.n_participants == 16 and results.sites[2].left_out == 8 and results.sites[2].sat_out


@pytest.mark.parametrize("source", [["--scans", "{id}_*.nii.gz"], ["--timeseries", "{id}_*.txt"]])
def test_simulate_embeds_and_labels_controls_and_native_lengths(deployment, monkeypatch, source):
    folder = deployment.folder
    deployment.use_ready_series()
    rows = [f"{name[:2]}\t{name[0]}\t30\t2\n" for name in deployment.series]
    (folder / "all.tsv").write_text("participant_id\tsite\tage\ttr\n" + "".join(rows))
    scans = f'scans.space = "{SPACE}"\nscans.tr = 2\n' * ("--scans" in source)
    (folder / "local.toml").write_text(f'embedding.atlas = "atlas.nii"\n{scans}')
    deployment.study(frames="native", scaling="consortium")
    deployment.study(models={"m_untrained": SMALL, "untrained_noise": SMALL | {"noise": True}})
    deployment.edit("study.toml", "", features=None, nodes=None)
    monkeypatch.chdir(folder)
    arguments = "--participants all.tsv --study study.toml --site local.toml --cache kept --out out --in-process"
    said = CliRunner().invoke(app, ["simulate", *arguments.split(), *source], catch_exceptions=False).output
    for text in (said, (folder / "out/report.html").read_text(), (folder / "out/results.json").read_text()):
        assert "m_untrained is a control" in text and "saw noise" in text and "native length." in text
    assert read_results(folder / "out/results.json").study.features == ("m_untrained", "untrained_noise", "fnc", "alff")
    assert Scaling.read(folder / "out/scaling.json") == Scaling.read(folder / "out/sites/B/scaling.json")
    assert list(folder.glob("kept/v1/*/*.npz"))


def test_a_length_that_nobody_reaches_is_named_as_the_cause(deployment):
    deployment.study(frames=200)
    with pytest.raises(PolicyError, match="A run needs 200 frames"):
        deployment.audit()


def test_the_demo_from_scans_finds_its_planted_gain_and_nothing_in_noise(tmp_path):
    pooled = replace(write_scans(tmp_path), only=["permanova"])
    results = simulate(pooled, tmp_path / "out", Terminal(quiet=True), in_process=True)
    assert results.study.synthetic
    p = {
        name: one(
            results, "permanova", features=name, harmonization="none", rows="all", term="site", adjusted_for="none"
        ).p_value
        for name in ("brainlm_untrained", "brainlm_untrained_noise")
    }
    assert p["brainlm_untrained"] < 0.01 < p["brainlm_untrained_noise"]


def test_a_node_with_scans_reads_a_sites_own_participants_file(deployment):
    before = deployment.audit().tables
    settings = tomllib.loads((deployment.folder / "A.toml").read_text())
    settings["data"] = {"sites": {"A": {"participants": "A.tsv"}}}
    (deployment.folder / "A.toml").write_text(tomli_w.dumps(settings))
    assert deployment.audit().tables == before


def test_the_policys_smallest_group_still_holds_after_the_scaling(pooling):
    pooling.edit("A.toml", "policy", min_count=7)
    pooling.audit()
    assert [pooling.nodes[name].sites[name].smallest_group for name in "AB"] == [7, 5]
