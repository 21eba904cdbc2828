"""What a node writes for itself."""

import json
import re
from xml.etree import ElementTree

import numpy as np

from fedaudit.analyses.projections.compute import Plane
from fedaudit.config.study import Regions
from fedaudit.coordinator.rounds import Rounds
from fedaudit.disclosure.ledger import Ledger
from fedaudit.results.schema import Results
from tests.consortium import consortium, embeddings, people
from tests.oracles import combat_estimates, training
from tests.report.conftest import SITES

SVG = "{http://www.w3.org/2000/svg}"


def ids_in(path):
    return set(re.findall(r"sub-P\d+X", path.read_text(errors="replace")))


def test_only_a_sites_own_report_shows_its_participants(audit):
    for number, site in enumerate(SITES[:4]):
        own, folder = set(audit.frame.participant_id[audit.frame.site == site]), audit.group.out / f"node-{number}"
        assert (
            ids_in(folder / "report.html") == own and "of a known participant" in (folder / "report.html").read_text()
        )
        assert not ids_in(folder / "consortium/report.html")
    assert not [path for path in audit.out.rglob("*.*") if ids_in(path)]


def test_the_points_have_the_mean_of_the_sites_ellipse(audit):
    drawn = ElementTree.parse(audit.group.out / "node-2/figures/participants_alff.svg")
    points = []
    gaps = []
    for group in drawn.iter(f"{SVG}g"):
        tooltip = group.findtext(f"{SVG}title") or ""
        if tooltip.startswith("sub-"):
            dot = group.find(f".//{SVG}use")
            if "fill: #ffffff" not in dot.get("style"):
                points.append([float(dot.get("x")), float(dot.get("y"))])
        elif tooltip == SITES[2]:
            outline = np.array(re.findall(r"-?[\d.]+", group.find(f"{SVG}path").get("d")), float).reshape(-1, 2)
            centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
            gaps.append(np.abs(np.mean(points, axis=0) - centre).max())
            points = []
    assert len(gaps) == 6 and max(gaps) < 0.01


def test_every_node_gets_the_results_even_one_that_sat_out(audit):
    tables = json.loads((audit.out / "results.json").read_text())["tables"]
    for folder in audit.group.out.iterdir():
        stored = json.loads((folder / "consortium/results.json").read_text())
        assert stored["tables"] == tables and stored["study"]["regions"] == {"atlas": None, "networks": None}
        assert "atlas was not at hand" in (folder / "consortium/report.html").read_text()
    assert "The site sat out, because" in (audit.group.out / "node-4/report.html").read_text()


def test_parameters_and_quality(tmp_path, rng):
    frame = people(rng)
    x = embeddings(rng, frame)
    x[2] *= 20
    (tmp_path / "node-0").mkdir()
    (tmp_path / "node-0/qc.tsv").write_text(
        "participant_id\tfile\tframes\ttr\tcoverage\tflat_regions\tmean_fd\tskipped\n"
        "a\tf\t171\t2\t1\t0\tn/a\tn/a\nb\tf\t233\t2\t1\t0\tn/a\tn/a\n<c>\tf\t12\t2\t1\t0\tn/a\ttoo short\n"
    )
    consortium(tmp_path, frame, x, analyses=["cohort"]).run_and_report()
    page, other = ((tmp_path / f"node-{number}/report.html").read_text() for number in (0, 1))
    assert "Frames<td>171<td>202<td>233" in page and "&lt;c&gt;: too short" in page and "qc.tsv" not in other
    assert ids_in(tmp_path / "node-0/report.html") == {frame.participant_id[2]} and "Nobody lies" in other
    fitted = combat_estimates(x[training(frame)], frame.loc[training(frame), ["site", "age", "sex"]])["estimates"]
    gamma, delta = fitted["gamma.star"][1], np.sqrt(fitted["delta.star"][1])
    most = np.abs(gamma).argmax()
    assert f"<td>{np.median(gamma):.2f}<td" in other and f"<td>{np.median(delta):.2f}<td" in other
    assert f"most: <bdi>f{most:05d}</bdi> (γ&nbsp;{gamma[most]:.2f}, δ&nbsp;{delta[most]:.2f})" in other


def test_the_ledger_in_brief_counts_what_left_in_this_run_and_lists_the_notes(tmp_path, rng):
    group = consortium(tmp_path, frame := people(rng), embeddings(rng, frame), analyses=["cohort"])
    ledger = Ledger(tmp_path / "node-0/ledger.jsonl")
    ledger.record("earlier", 3, "refusal", b"no", note="It asked too much.")
    ledger.note("Exported <rows>.")
    group.run_and_report()
    page = (tmp_path / "node-0/report.html").read_text()
    assert f"<p>{len(group.sent['S0'])} messages" in page and "Exported &lt;rows&gt;." in page
    assert "an earlier one<td>It asked too much." in page
    assert "Refusals" not in (tmp_path / "node-1/report.html").read_text()


def tampered(monkeypatch, edit):
    finish = Rounds.finish
    monkeypatch.setattr(
        Rounds,
        "finish",
        lambda self, sent, *rest: finish(
            self, edit(Results.model_validate_json(sent)).model_dump_json().encode(), *rest
        ),
    )


def test_a_node_takes_no_path_and_no_label_from_the_coordinator(tmp_path, rng, monkeypatch):
    def edit(results):
        claims = {"regions": Regions(atlas=tmp_path / "secret.nii"), "synthetic": True}
        return results.model_copy(update={"study": results.study.model_copy(update=claims), "notes": ["<script>"]})

    tampered(monkeypatch, edit)
    consortium(tmp_path, frame := people(rng), embeddings(rng, frame), analyses=["cohort"]).run_and_report()
    page = (tmp_path / "node-0/consortium/report.html").read_text()
    assert "&lt;script&gt;" in page and "Synthetic data" not in page
    assert "secret" not in (tmp_path / "node-0/consortium/results.json").read_text()


def test_a_plane_of_an_unknown_view_is_refused_and_only_the_operator_is_told(tmp_path, rng, monkeypatch):
    def edit(results):
        planes = [row | {"view": "0"} for row in results.tables[Plane.table]]
        return results.model_copy(update={"tables": results.tables | {Plane.table: planes}})

    tampered(monkeypatch, edit)
    group = consortium(tmp_path, frame := people(rng), embeddings(rng, frame), analyses=["projections"])
    group.run()
    assert "a plane of a view" in str(group.nodes["S0"].node.error)
    assert not (tmp_path / "node-0/report.html").exists()
