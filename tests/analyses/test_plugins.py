"""An analysis from a package outside the tree, as the manual writes it."""

import doctest
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fedaudit.analyses.loading import load_named_plugins, load_site_plugins, load_study_plugins
from fedaudit.analyses.registry import ANALYSES, chosen_analyses
from fedaudit.config.site import Site
from fedaudit.disclosure import releases
from fedaudit.disclosure.ledger import read_ledger
from fedaudit.disclosure.refusals import Withheld
from fedaudit.disclosure.rules import judge_listed
from fedaudit.errors import InputError, PolicyError
from fedaudit.extend import analyses as extend
from fedaudit.protocol.registry import STATISTICS, Release, Request
from fedaudit.protocol.selection import TRAINING_ROWS
from fedaudit.protocol.views import Recipe
from fedaudit.report.outputs import write_outputs
from tests.consortium import consortium, embeddings, people, write_pooled
from tests.plugins import code_of, install

CODE = code_of("adding-an-analysis.md")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs code as the analysis "redundancy". What importing it registers is forgotten after the test."""
    monkeypatch.setattr(releases, "_DECLARATIONS", list(releases._DECLARATIONS))
    before = set(STATISTICS)
    yield lambda code=CODE: install(tmp_path, monkeypatch, code, ANALYSES.group, "redundancy", "RedundancyAnalysis")
    for name in set(STATISTICS) - before:
        del STATISTICS[name]


@pytest.fixture
def data(rng):
    frame = people(rng)
    return frame, embeddings(rng, frame) + 3 * rng.normal(size=(len(frame), 1))


def study_of(tmp_path, data, analyses, **more):
    return consortium(tmp_path / "other", *data, analyses=["permanova"], **more).study.model_copy(
        update={"analyses": tuple(analyses)}
    )


def fedaudit(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "fedaudit", *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )


def test_the_manuals_analysis_runs_on_real_nodes_and_appears_in_the_report(tmp_path, installed, data):
    installed()
    frame, x = data
    run = fedaudit("simulate", *write_pooled(tmp_path, frame, x), "--only", "redundancy", "--out", "out", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    out = tmp_path / "out"

    (found,) = pd.read_csv(out / "tables/redundancy.tsv", sep="\t")["covariance"]
    train = pd.DataFrame(x)[frame.split == "train"]
    within = (train - train.groupby(frame.site).transform("mean")) / train.std(ddof=0)
    assert found == pytest.approx(within.cov(ddof=0).to_numpy()[np.triu_indices(x.shape[1], 1)].mean(), rel=1e-10)
    sent = [one for entry in read_ledger(out / "sites/S0/ledger.jsonl") for one in entry.disclosures]
    assert [one.masked_with for one in sent if one.statistic == "summed_covariances"] == [3]

    for page in (out / "report.html", out / "sites/S0/consortium/report.html"):
        text = page.read_text()
        section = text[text.index('<div id="redundancy">') : text.index('<div id="sites">')]
        assert "<svg" in section and "Mean covariance within sites" in section and f"<td>{found:.4g}" in section
        assert "The features move together" in text and '<a href="#redundancy">Evidence' in text
        methods = text[text.index('class="methods"') :]
        assert "Redundancy is the mean covariance" in methods
        assert "the analysis redundancy from fedaudit-redundancy 1.0" in methods
        assert "PERMANOVA" not in methods
    assert (out / "figures/redundancy.svg").exists()

    assert fedaudit("report", out, "--out", "plain", cwd=tmp_path).returncode == 0
    plain = (tmp_path / "plain/report.html").read_text()
    assert "Other tables" in plain and f"<td>{found:.4g}" in plain and "without the plug-in redundancy" in plain
    assert "Redundancy is the mean covariance" not in plain and "from fedaudit-redundancy 1.0" in plain
    assert fedaudit("report", out, "--out", "full", "--plugin", "redundancy", cwd=tmp_path).returncode == 0
    assert (tmp_path / "full/report.html").read_text() == (out / "report.html").read_text()


def test_a_section_of_its_own_takes_the_place_of_the_plain_one(tmp_path, installed, data):
    section = """    section = '''<p>Of {{ rows("redundancy")[0].features }}</p>{{ plain_table("redundancy") }}'''\n"""
    installed(CODE + section)
    load_named_plugins(["redundancy"])
    frame, x = data
    write_outputs(consortium(tmp_path, frame, {"<b>x": x}, analyses=["redundancy"]).run(), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "<p>Of &lt;b&gt;x</p>" in page and "<th>covariance" in page and "Mean covariance within sites" not in page


def test_a_site_imports_only_what_its_own_file_lists(tmp_path, installed, data):
    module = installed()
    study = study_of(tmp_path, data, ["redundancy"])
    with pytest.raises(PolicyError, match=r'plugins = \["other", "redundancy"\]'):
        load_site_plugins(study, ["other"])
    assert module not in sys.modules
    load_site_plugins(study_of(tmp_path / "again", data, ["permanova"]), ["redundancy"])
    assert module not in sys.modules, "the study does not need it"
    load_site_plugins(study, ["redundancy"])
    assert "redundancy" in ANALYSES
    assert Site.model_fields["plugins"].default == ()


def test_a_loaded_plugin_adds_nothing_to_a_study_that_does_not_name_it(tmp_path, installed, data):
    installed()
    load_named_plugins(["redundancy"])

    def listed(analyses):
        study = study_of(tmp_path / str(len(analyses)), data, analyses)
        scope = releases.Scope(study, dict.fromkeys(study.features, 8), allow_wide=False)
        assert ("redundancy" in chosen_analyses(study)) == bool(analyses)
        return {entry.statistic.name for entry in releases.list_of_releases([scope], None, version=1).values()}

    assert "summed_covariances" in listed(["redundancy"]) - listed([])


def test_a_query_that_the_plugin_did_not_list_is_withheld(tmp_path, installed, data):
    installed(CODE.replace("yield allow(summed_covariances", "allow(summed_covariances"))
    load_named_plugins(["redundancy"])
    results = consortium(tmp_path, *data, analyses=["redundancy", "cohort"]).run()
    assert "redundancy" not in results.tables
    assert "not_listed" in [note.reason for note in results.coded_notes]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('table = "redundancy"', 'table = "verdicts"', "the table verdicts"),
        ('table = "redundancy"', 'table = "permanova"', "the table permanova"),
        ("redundant", "shortcut", "the rule shortcut"),
        ("query: OfView", "query: Values", "must have the parameter"),
        ("summed_covariances", "sums", "a name of its own"),
        ("    tables = (Redundancy,)\n", "", "at least one class of rows"),
        ("class RedundancyAnalysis(Analysis)", "class RedundancyAnalysis", "a subclass of Analysis"),
        ("async def compute(", "async def calculate(", "abstract method"),
    ],
)
def test_a_faulty_plugin_is_refused_with_its_cause(tmp_path, installed, data, old, new, cause):
    installed(CODE.replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_study_plugins(study_of(tmp_path, data, ["redundancy"]))
    assert "redundancy" not in ANALYSES


def test_a_private_study_takes_no_plugin(tmp_path, installed, data):
    module = installed()
    with pytest.raises(InputError, match="no private form"):
        load_study_plugins(study_of(tmp_path, data, ["redundancy"], dp={"epsilon": 1}))
    assert module not in sys.modules


def test_the_example_in_the_reference_computes_the_pooled_mean(tmp_path, installed, data, monkeypatch):
    (example,) = doctest.DocTestFinder(recurse=False).find(extend)
    assert doctest.DocTestRunner().run(example, clear_globs=False).failed == 0
    monkeypatch.setattr(ANALYSES, "_loaded", {"means": example.globs["Means"]()})
    monkeypatch.setattr(ANALYSES, "package_of", lambda name: "the reference")
    releases.declare_plugin("means", ANALYSES["means"].releases)
    frame, x = data
    (row,) = consortium(tmp_path, frame, x, analyses=["means"]).run().tables["means"]
    assert row["largest"] == pytest.approx(x[frame.split == "train"].mean(axis=0).max())


def test_a_plugins_statistic_is_held_to_the_rules_of_its_built_in_twin(tmp_path, installed, rng):
    @extend.statistic()
    def with_covariates(group: extend.Group, query: extend.OfView) -> extend.Values:
        """Products with the covariates, as plain_products has them."""

    @extend.statistic(is_covariance=True)
    def of_one_level(group: extend.Group, query: extend.OfView) -> extend.Values:
        """A covariance, as class_scatter has it."""

    def refusal(statistic, sizes, width, rows, **more):
        frame = people(rng, sizes)
        group = consortium(
            tmp_path / statistic.name, frame, embeddings(rng, frame, width), policy={"allow_wide": False}
        )
        plan = group.connect().plan
        query = extend.OfView(view=Recipe.of("x", width), rows=rows, **more)
        with pytest.raises(Withheld) as refused:
            judge_listed(plan, Request(statistic, query, plan.sites_with(rows)))
        return refused.value.code

    for statistic in (with_covariates, STATISTICS["plain_products"]):
        assert refusal(statistic, (100, 110, 121), 30, TRAINING_ROWS, covariates=("age", "sex")) == "full_width"
    for statistic in (of_one_level, STATISTICS["class_scatter"]):
        assert refusal(statistic, (30, 32, 34), 20, TRAINING_ROWS.where("patient")) == "small_covariance"
    assert of_one_level.release is Release.POOLED, "so it cannot be asked of single sites"
