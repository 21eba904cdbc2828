"""The files in sites/ and coordinator/."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fedaudit.config import templates
from fedaudit.config.policy import Policy
from fedaudit.config.site import Connection, Site
from fedaudit.config.study import Coordinator, Study
from tests.embedding.conftest import deployment  # noqa: F401
from tests.enrolment.pages import ROOT


def test_the_annotated_files_are_what_init_starts_from():
    assert (ROOT / "sites/site.toml").read_text() == templates.SITE
    assert (ROOT / "coordinator/study.toml").read_text().startswith(templates.STUDY)


@pytest.mark.parametrize(
    ("text", "kinds"),
    [(templates.STUDY, [Study, Coordinator]), (templates.SITE, [Site, Policy, Connection])],
    ids=["study", "site"],
)
def test_the_templates_show_every_key(text, kinds):
    shown = set(re.findall(r"^(?:# )?(\w+)(?:\.\w+)* =", text, re.MULTILINE)) | set(
        re.findall(r"[\[.](\w+)(?=[].])", text)
    )
    # A user writes target for either kind, and the study files it under this key.
    derived = {"continuous_target"}
    assert {key for kind in kinds for key in kind.model_fields} - derived - shown == set()


def test_a_new_site_file_adds_three_limits_to_the_default_policy():
    stricter = Policy(max_columns_per_person=0.05, allow_dominant=False, max_runs=5)
    assert Site(**tomllib.loads(templates.SITE)).policy == stricter


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("unit", ["sites/fedaudit-node@.service", "coordinator/fedaudit-serve@.service"])
def test_systemd_accepts_the_units(tmp_path, unit):
    (tmp_path / "fedaudit-env").symlink_to(Path(sys.executable).parents[1])
    instance = shutil.copy(ROOT / unit, tmp_path / Path(unit).name.replace("@", "@kki"))
    environment = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path), "PATH": os.environ["PATH"]}
    verified = subprocess.run(["systemd-analyze", "--user", "verify", instance], env=environment, capture_output=True)
    assert verified.returncode == 0 and b"fedaudit" not in verified.stderr, verified.stderr


def test_the_slurm_scripts_tasks_share_out_the_participants(deployment):  # noqa: F811
    deployment.study(models={})
    environment = os.environ | {"FEDAUDIT": str(Path(sys.executable).with_name("fedaudit"))}
    environment |= {"SLURM_ARRAY_TASK_MIN": "0", "SLURM_ARRAY_TASK_MAX": "1"}
    command = ["bash", ROOT / "sites/embed.sbatch", deployment.folder / "A.toml"]
    tasks = [subprocess.Popen(command, env=environment | {"SLURM_ARRAY_TASK_ID": task}) for task in "01"]
    assert [task.wait() for task in tasks] == [0, 0]
    shares = [list(deployment.table(f"qc-shard-{shard}-of-2.tsv").index) for shard in (1, 2)]
    assert shares == [["A0", "A2", "A4", "A6"], ["A1", "A3", "A5", "A7"]]
