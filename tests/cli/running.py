"""Starting the real commands, and noticing what they leave behind."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def start(folder, *arguments):
    (folder / "tmp").mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "-m", "fedaudit", *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=240)
    finally:
        process.kill()
    assert "Traceback" not in stderr and "bug in fedaudit" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def fedaudit(folder, *arguments):
    return finish(start(folder, *arguments))


def await_line(process, beginning):
    assert any(line.startswith(beginning) for line in process.stderr), f"never said {beginning}"


def processes_of(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(folder / "tmp"):
                found.append(process)
    return found


def assert_tidy(folder, patience=0):
    deadline = time.monotonic() + patience
    while processes_of(folder) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert not processes_of(folder)
