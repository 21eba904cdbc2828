"""The harmonizer of docs/adding-a-harmonizer.md, from a package outside the tree."""

import doctest
import html
import re
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.errors import InputError
from fedaudit.harmonizers import interface
from fedaudit.harmonizers.registry import HARMONIZERS, check_harmonizers
from fedaudit.harmonizers.wording import describe_harmonizers
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from tests.consortium import consortium, embeddings, people, write_pooled
from tests.harmonizers.test_registry import study_with
from tests.oracles import pooled_permanova, training
from tests.plugins import DOCS, code_of, install

PAGE = "adding-a-harmonizer.md"
MODULE = "fedaudit_shrink"


def install_shrink(folder, monkeypatch, code=None):
    install(folder, monkeypatch, code or code_of(PAGE), "fedaudit.harmonizers", "shrink", "Shrink")


def fedaudit(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def read(path):
    return pd.read_csv(path, sep="\t", index_col=0)


def pooled_shrink(x, frame, pooled_rows, local_rows, mean_only=False):
    """The page's method on pooled rows: one regression on ``pooled_rows``, and each site's part on ``local_rows``."""
    z = np.column_stack([frame.age, frame.sex == "M"]).astype(float)
    sites = pd.get_dummies(frame.site[pooled_rows]).to_numpy(float)
    design = np.hstack([sites, z[pooled_rows]])
    coefficients = np.linalg.lstsq(design, x[pooled_rows], rcond=None)[0]
    sd = (x[pooled_rows] - design @ coefficients).std(axis=0)
    expected = sites.mean(axis=0) @ coefficients[:-2] + z @ coefficients[-2:]
    residuals = (x - expected) / sd
    for site in frame.site.unique():
        here = (frame.site == site).to_numpy()
        fitted = residuals[here & local_rows]
        n = len(fitted)
        scale = 1 if mean_only else np.sqrt((n * fitted.var(axis=0, ddof=1) + 10) / (n + 10))
        residuals[here] = (residuals[here] - fitted.sum(axis=0) / (n + 10)) / scale
    return expected + sd * residuals


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The page's study on four sites, after which the package is uninstalled. S4 joins later."""
    rng = np.random.default_rng(0)
    folder = tmp_path_factory.mktemp("run")
    frame = people(rng, (60, 67, 73, 81, 50))
    x = embeddings(rng, frame, 8)
    audited = (frame.site != "S4").to_numpy()
    study = re.search(r"```toml\n(\[harmonizers.*?)```", (DOCS / PAGE).read_text(encoding="utf-8"), re.S)[1]
    (folder / "study.toml").write_text(study)
    inputs = write_pooled(folder, frame[audited], x[audited])
    with pytest.MonkeyPatch.context() as patch:
        install_shrink(folder, patch)
        options = ["--study", folder / "study.toml", "--only", "permanova,classifiers", "--in-process"]
        fedaudit("simulate", *inputs, *options, "--out", folder / "out")
    expected = pooled_shrink(x, frame, audited & training(frame), training(frame) | ~audited)
    return frame, x, expected, folder / "out"


def test_the_harmonized_features_and_the_audit_equal_a_pooled_computation(run):
    frame, _, expected, out = run
    audited = (frame.site != "S4").to_numpy()
    ours = pd.concat(map(read, out.glob("sites/*/harmonized/x_shrunk.tsv"))).loc[frame.participant_id[audited]]
    np.testing.assert_allclose(ours, expected[audited], rtol=0, atol=1e-9)

    rows = pd.read_csv(out / "tables/permanova.tsv", sep="\t").query("harmonization == 'shrunk'").set_index("term")
    tested = audited & ~training(frame)
    for term in ("site", "diagnosis"):
        pseudo_f, _ = pooled_permanova(expected[tested], frame[term][tested])
        assert rows.pseudo_f[term] == pytest.approx(pseudo_f, rel=1e-6)


def test_the_report_has_it_and_describes_it_as_the_page_says(run):
    out = run[-1]
    page = html.unescape((out / "report.html").read_text(encoding="utf-8"))
    quoted = " ".join(re.findall(r"^> (.*)$", (DOCS / PAGE).read_text(encoding="utf-8"), re.M))
    assert "the plug-in shrink" in quoted and quoted in page
    assert "[combat: parametric empirical Bayes, location and scale]" in page
    assert re.search(r"<t[dh][^>]*>[^<]*shrunk", page)
    assert "shrunk" in set(pd.read_csv(out / "tables/classifiers.tsv", sep="\t").harmonization)


def test_a_report_is_rebuilt_without_the_package(run, tmp_path):
    assert "shrink" not in HARMONIZERS and "shrink" not in HARMONIZERS.installed()
    fedaudit("report", run[-1] / "results.json", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "the plug-in shrink (not described here, because it was not installed" in page
    assert (tmp_path / "tables/permanova.tsv").read_text() == (run[-1] / "tables/permanova.tsv").read_text()


def test_a_rebuilt_report_describes_it_only_if_it_is_named(run, tmp_path, monkeypatch):
    install_shrink(tmp_path, monkeypatch)
    fedaudit("report", run[-1] / "results.json", "--out", tmp_path / "a")
    assert MODULE not in sys.modules
    assert "because it was not loaded" in (tmp_path / "a/report.html").read_text(encoding="utf-8")
    fedaudit("report", run[-1] / "results.json", "--out", tmp_path / "b", "--plugin", "shrink")
    assert "with the weight of 10 participants" in (tmp_path / "b/report.html").read_text(encoding="utf-8")


def test_rows_are_exported_without_the_package(tmp_path, rng):
    frame = people(rng)
    write_pooled(tmp_path, frame, embeddings(rng, frame, 5))
    pooled = Pooled(tmp_path / "participants.tsv", None, {"x": tmp_path / "x.tsv"}, None, ["cohort"])
    pooled.overrides["harmonizers"] = {"shrunk": {"method": "shrink"}}
    with pytest.MonkeyPatch.context() as patch:
        install_shrink(tmp_path, patch)
        deployment = write_deployment(pooled, tmp_path, tmp_path / "out", lambda note: None)
        deployment.open().run()
    fedaudit("export", deployment.site_files["S0"], "x", "--harmonizer", "shrunk", "--out", tmp_path / "rows.tsv")
    (kept,) = (tmp_path / "out").glob("**/S0/harmonized/x_shrunk.tsv")
    np.testing.assert_allclose(np.sort(read(tmp_path / "rows.tsv").f00000), np.sort(read(kept).f00000))


def harmonize(folder, fit, frame, x, *options):
    write_pooled(folder, frame, x)
    files = ["--participants", folder / "participants.tsv", "--features", folder / "x.tsv", "--out", folder / "y.tsv"]
    fedaudit("harmonize", fit, *files, *options)
    return read(folder / "y.tsv").to_numpy()


def test_a_stored_fit_is_applied_without_the_package(run, tmp_path):
    frame, x, expected, out = run
    here = (frame.site == "S1").to_numpy()
    ours = harmonize(tmp_path, out / "sites/S1/fits/x_shrunk.npz", frame[here], x[here])
    np.testing.assert_allclose(ours, expected[here], rtol=0, atol=1e-9)


def test_enrolling_imports_the_plug_in_only_if_the_operator_names_it(run, tmp_path, monkeypatch):
    frame, x, expected, out = run
    install_shrink(tmp_path, monkeypatch)
    late = (frame.site == "S4").to_numpy()
    arguments = [tmp_path, out / "fits/x_shrunk.npz", frame[late], x[late], "--enrol", tmp_path / "ours.npz"]
    for option in ([], ["--plugin", "other"]):
        with pytest.raises(InputError, match="--plugin shrink"):
            harmonize(*arguments, *option)
    assert MODULE not in sys.modules and not (tmp_path / "ours.npz").exists()
    np.testing.assert_allclose(harmonize(*arguments, "--plugin", "shrink"), expected[late], rtol=0, atol=1e-9)


def test_checking_and_describing_a_study_import_nothing(tmp_path, monkeypatch):
    install_shrink(tmp_path, monkeypatch)
    study = study_with(mine={"method": "shrink"})
    check_harmonizers(study)
    assert "was not loaded" in describe_harmonizers(study).sentences[0]
    with pytest.raises(InputError, match="sets reference"):
        check_harmonizers(study_with(mine={"method": "shrink", "reference": "A"}))
    assert MODULE not in sys.modules


def test_a_plug_in_brings_its_references_and_may_remove_the_location_only(tmp_path, monkeypatch, rng):
    install_shrink(tmp_path, monkeypatch, code_of(PAGE) + '\n    references = ["A source."]\n    mean_only = True\n')
    HARMONIZERS.load("shrink")
    frame = people(rng)
    x = embeddings(rng, frame, 5)
    group = consortium(tmp_path, frame, x, analyses=["cohort"], harmonizers={"mine": {"method": "shrink"}})
    group.run()
    expected = pooled_shrink(x, frame, training(frame), training(frame), mean_only=True)
    np.testing.assert_allclose(group.harmonized(frame, "x_mine"), expected, rtol=0, atol=1e-9)

    (sentence,), references = describe_harmonizers(group.study)
    assert "location only" in sentence and "ComBat" not in sentence
    assert references == ["A source."]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("site.variance", "site.varience", "AttributeError.*varience"),
        ("return shift,", "return shift[:2],", "a shift and a scale for each feature"),
        ("np.sqrt(variance)", "0", "scales above 0"),
        ("description =", "about =", "needs a description"),
        ("class Shrink(LocationScaleHarmonizer)", "class Shrink", "subclass of LocationScaleHarmonizer"),
    ],
)
def test_a_mistake_in_a_plug_in_is_named(tmp_path, monkeypatch, rng, old, new, message):
    install_shrink(tmp_path, monkeypatch, code_of(PAGE).replace(old, new))
    frame = people(rng)
    settings = {"analyses": ["cohort"], "harmonizers": {"mine": {"method": "shrink"}}}
    with pytest.raises(InputError, match=message):
        HARMONIZERS.load("shrink")
        consortium(tmp_path, frame, embeddings(rng, frame, 5), **settings).run()


def test_the_example_in_the_docstring_runs():
    failed, attempted = doctest.testmod(interface)
    assert attempted and not failed
