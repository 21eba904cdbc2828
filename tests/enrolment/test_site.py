"""A new site's mapping, and nodes with a participants file for each site."""

import json
from pathlib import Path

import pytest

from fedaudit.config.base import read_toml, validate
from fedaudit.config.site import Data
from fedaudit.config.study import Study
from fedaudit.config.templates import USUAL_VARIABLES
from fedaudit.errors import InputError
from fedaudit.site.loading import load_site
from fedaudit.site.people import load_people
from tests.enrolment.conftest import SITE, STUDY, edit, fedaudit, invite_again
from tests.enrolment.pages import edited, written_steps

HEADER = "participant_id,site,age,sex,diagnosis\n"


def sites_of(node):
    return json.loads(Path(f"{node}/{node}.request.json").read_text())["sites"]


def read(sites, variables=USUAL_VARIABLES, /, **data):
    nodes = {"here": {"sites": sites, "key": "a"}, "there": {"sites": ["Far"], "key": "b"}}
    study = Study(features=["x"], variables=variables, covariates=[], nodes=nodes)
    return {person.id: person.values for person in load_people(study, validate(Data, data, None), sites)}


def test_the_manuals_edits_work_as_written_and_appending_them_names_the_cause(here):
    rows = "".join(f"{number},{number % 2},9,{number}\n" for number in range(4))
    Path("KKI.csv").write_text(f"ScanDir ID,Gender,Age,DX\n{rows}")
    fedaudit("init", "site", "kki", "KKI=KKI.csv")
    fedaudit("init", "study", "adhd", "127.0.0.1")
    for page, file in (("site.md", Path("kki/site.toml")), ("coordinator.md", Path("adhd/study.toml"))):
        blocks = [block for step in written_steps(page) for block in step]
        assert "toml" not in {language for language, _ in blocks}, "a reader would append it"
        for diff in (text for language, text in blocks if language == "diff"):
            file.write_text(edited(file.read_text(), diff))
    site = load_site(Path("kki/site.toml"))
    assert (site.data.tr, site.data.codes["diagnosis"]["3"], site.policy.allow_dominant) == (2.5, "patient", True)
    assert read_toml(Path("adhd/study.toml"))["analyses"] == ["cohort", "permanova"]

    with Path("kki/site.toml").open("a") as file:
        file.write("[policy]\nmin_cell = 6\n")
    with pytest.raises(InputError, match=r"policy.*Change the lines that are there"):
        load_site(Path("kki/site.toml"))


def test_headers_are_guessed_and_numbers_are_not(here, shared):
    files = sorted((shared / "data/adhd200/phenotypes").iterdir())
    said = fedaudit("init", "site", "all", *(f"{file.name.removesuffix('_phenotypic.csv')}={file}" for file in files))
    data = read_toml(Path("all/site.toml"))["data"]
    assert data["columns"] == {"sex": "Gender", "diagnosis": "DX"}
    assert data["codes"] == {"sex": dict.fromkeys("01", "?"), "diagnosis": dict.fromkeys("0123", "?")}
    assert list(data["sites"]) == sites_of("all") and len(data["sites"]) == 9
    assert "Confirm that sex is the column 'Gender'" in said and "Fill in what 0, 1 stand for" in said
    with pytest.raises(InputError, match="say what the codes 0, 1 of sex stand for: F, M"):
        read(sites_of("all"), **data)


@pytest.mark.parametrize(
    ("rows", "sites"),
    [
        ("id,age\n1,20\n", ["n"]),
        ("id,site\n1,3\n2,3\n", ["n"]),
        ("id,site\n1,North\n", ["North"]),
        ("Export of March\r\nSUB_ID;SITE_ID\r\n1;UM_1\r\n2;um_1\r\n3;UM_2\r\n", ["UM_1", "UM_2"]),
    ],
)
def test_a_lone_file_names_its_sites_if_it_can(here, rows, sites):
    Path("a=b.csv").write_text(rows)
    fedaudit("init", "site", "n", "a=b.csv")
    assert sites_of("n") == sites and read(sites, {}, **read_toml(Path("n/site.toml"))["data"])["1"]["site"] == sites[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["A=absent.csv"], "no participants file"),
        (["p.csv", "A=p.csv"], "once for"),
        (["A=p.csv", "a=p.csv"], "once for"),
    ],
)
def test_wrong_arguments_leave_no_folder(here, files, message):
    Path("p.csv").write_text(HEADER)
    with pytest.raises(InputError, match=message):
        fedaudit("init", "site", "n", *files)
    assert not Path("n").exists()


def test_files_with_other_headers_get_their_own_mapping(here):
    Path("a.csv").write_text("ScanDir ID,Age,Gender,DX\n1,9,female,control\n")
    Path("b.csv").write_text("participant_id,age,sex,Group\n2,8,M,patient\n")
    fedaudit("init", "site", "n", "A=a.csv", "B=b.csv")
    people = read(["A", "B"], **read_toml(Path("n/site.toml"))["data"])
    assert [(own["site"], own["sex"], own["diagnosis"]) for own in people.values()] == [
        ("A", "F", "control"),
        ("B", "M", "patient"),
    ]


def test_joining_lists_the_words_that_the_study_does_not_know_and_keeps_the_operators_choices(joined):
    edit(SITE, "data", "codes", "diagnosis", control="TDC")
    edit(STUDY, "variables", "diagnosis", levels=["TDC", "ADHD"])
    invite_again()
    assert read_toml(Path(SITE))["data"]["codes"] == {"diagnosis": {"control": "TDC", "patient": "?"}}


def test_each_site_has_its_own_file_codes_and_tr(here):
    Path("a.csv").write_text(HEADER + "1,1,9,1,control\n")
    Path("b.csv").write_text(HEADER + "2,1,8,1,patient\n")
    own = {"A": {"participants": "a.csv"}, "B": {"participants": "b.csv", "tr": 3, "codes": {"sex": {"1": "F"}}}}
    people = read(["A", "B"], sites=own, tr=2, codes={"sex": {"1": "M"}})
    assert [(own["site"], own["sex"], own["tr"]) for own in people.values()] == [("A", "M", 2), ("B", "F", 3)]
    # A mapping made before the study was known may name a variable that the study lacks.
    assert len(read(["A", "B"], {}, sites=own, columns={"diagnosis": "DX"})) == 2


@pytest.mark.parametrize(
    ("rows", "name", "message"),
    [
        ("sub-01,1,8,F,patient\n", "B", "Several sites have the ids 1"),
        ("2,A,8,F,patient\n", "B", "site is 'A'"),
        ("2,Far,8,F,patient\n", "B", "site is 'Far'"),
        ("2,1,8,F,patient\n3,2,8,F,patient\n", "B", "site is '2'"),
        ("2,1,8,F,patient\n", "C", "names C, but on the roster this node hosts A, B"),
    ],
)
def test_mixed_up_files_are_refused(here, rows, name, message):
    Path("a.csv").write_text(HEADER + "1,1,9,M,control\n")
    Path("b.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=message):
        read(["A", "B"], sites={"A": {"participants": "a.csv"}, name: {"participants": "b.csv"}})


def test_a_new_key_leaves_the_site_file_as_it_is(joined):
    before, request = Path(SITE).read_bytes(), Path("n0/n0.request.json")
    old = json.loads(request.read_text())
    request.unlink()
    Path("n0/node.key").unlink()
    fedaudit("init", "site", "n0", "S0=S0.csv")
    assert Path(SITE).read_bytes() == before and json.loads(request.read_text())["key"] != old["key"]
