"""The SLURM script and the Apptainer definition. Neither SLURM nor Apptainer is run."""

import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def submit(tmp_path):
    """Runs each task with SLURM's variables, and a program that prints how it was called."""
    program = tmp_path / "print arguments"
    program.write_text('#!/bin/sh\necho "nv=$APPTAINER_NV" "$@"\n')
    program.chmod(0o755)

    def run(tasks, *arguments, **variables):
        array = {"MIN": min(tasks), "MAX": max(tasks), "COUNT": len(tasks)}
        environment = {"PATH": os.environ["PATH"], "FEDAUDIT": str(program), **variables}
        environment |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in array.items()}
        command = ["bash", ROOT / "sites/embed.sbatch", "site.toml", *arguments]
        return [
            subprocess.run(command, env=environment | {"SLURM_ARRAY_TASK_ID": str(n)}, capture_output=True, text=True)
            for n in tasks
        ]

    return run


def shards(ended):
    assert [task.returncode for task in ended] == [0] * len(ended)
    return [re.search(r"--shard (\S+)", task.stdout)[1] for task in ended]


@pytest.mark.parametrize("whole", [range(1, 9), range(8)])
def test_repeated_tasks_get_the_shards_that_they_had(whole, submit):
    first_time = dict(zip(whole, shards(submit(whole)), strict=True))
    assert sorted(first_time.values()) == [f"{number}/8" for number in range(1, 9)]
    for again in ([3, 7], [whole[0]], [5, 6]):
        assert shards(submit(again, "8")) == [first_time[task] for task in again]


@pytest.mark.parametrize(
    ("tasks", "arguments"), [([3, 7], []), ([1, 3, 5], []), ([5], []), ([2, 3], []), ([9], ["8"]), ([1], ["eight"])]
)
def test_an_array_that_leaves_the_shards_open_is_refused(tasks, arguments, submit):
    for task in submit(tasks, *arguments):
        assert (task.returncode, task.stdout) == (2, "")
        assert "after the site file" in task.stderr.lower()


@pytest.mark.parametrize("variable", [{"SLURM_JOB_GPUS": "0"}, {"SLURM_GPUS_ON_NODE": "1"}])
def test_a_job_with_a_gpu_must_use_it(variable, submit):
    assert submit([1], **variable)[0].stdout == "nv=1 embed --shard 1/1 --device cuda -- site.toml\n"
    assert submit([1])[0].stdout == "nv= embed --shard 1/1 -- site.toml\n"


def section(name):
    return re.search(rf"^%{name}\n(.*?)(?=^%|\Z)", (ROOT / "sites/fedaudit.def").read_text(), re.S | re.M)[1]


def test_the_image_gets_every_file_that_the_build_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    copied = dict(line.split() for line in section("files").splitlines() if line.strip())
    needed = {"pyproject.toml", "fedaudit", project["readme"], *project["license-files"]}
    assert copied == {name: f"/opt/source/{name}" for name in needed}
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.parametrize(("present", "warns"), [([], False), (["gpu"], True), (["gpu", "driver"], False)])
def test_the_image_warns_of_a_gpu_that_it_was_not_given(present, warns, tmp_path):
    script = section("runscript").replace("exec fedaudit", "echo")
    for name, path in {"gpu": "/dev/nvidiactl", "driver": "/.singularity.d/libs/libcuda.so.1"}.items():
        script = script.replace(path, shlex.quote(str(tmp_path / name)))
    for name in present:
        (tmp_path / name).touch()
    ended = subprocess.run(["sh", "-c", script, "sh", "embed"], capture_output=True, text=True, check=True)
    assert (ended.stdout, "--nv" in ended.stderr) == ("embed\n", warns)
