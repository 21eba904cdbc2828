"""Child processes and scratch folders that do not outlive the process that made them, even if that is killed."""

import gc
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

CORES = min(4, os.cpu_count() or 1)
"""How many threads or processes share a job. More would gain little, and each holds its own share of memory."""
KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27), "MALLOC_ARENA_MAX": "1"}
"""Makes glibc keep a message's memory for the next, and in one heap, since each thread's own would fill up in turn."""
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""Python's own number is 700, with which an audit spends a tenth of its time in searches that find almost nothing."""
_LIFELINE = "FEDAUDIT_LIFELINE"
_GRACE_SECONDS = 10
_SWEEPER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"
"""A program that waits until nobody holds its pipe open, and then removes a folder."""
_sweepers_pipes: set[int] = set()


class Children:
    """The processes that this one has started. Each has a pipe from its parent, which ``end_with_parent`` watches."""

    def __init__(self) -> None:
        self._started: list[subprocess.Popen[bytes]] = []

    def start(
        self, module: str, arguments: Sequence[str], log: Path, environment: Mapping[str, str]
    ) -> "subprocess.Popen[bytes]":
        """Run a module with this interpreter, which works whether or not its environment is activated."""
        with log.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, **environment, _LIFELINE: "1", "PYTHONUTF8": "1"},
                # Ctrl-C then reaches the parent alone, which stops the children in good order.
                start_new_session=True,
                # A child may write to a scratch folder until it has ended, so the sweepers wait for that too.
                pass_fds=tuple(_sweepers_pipes),
            )
        self._started.append(child)
        return child

    def stop(self) -> None:
        """Ask all to end, with the processes that they have forked, and kill those that have not done so in time."""
        for child in self._started:
            _signal_group(child, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        for child in self._started:
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt, SystemExit):
                child.wait(max(deadline - time.monotonic(), 0))
            _signal_group(child, signal.SIGKILL)
            child.communicate()


def _signal_group(child: "subprocess.Popen[bytes]", number: int) -> None:
    # For a group that has ended, Linux raises the first and macOS the second.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)


@contextmanager
def children() -> Iterator[Children]:
    group = Children()
    try:
        yield group
    finally:
        group.stop()


def end_with_parent() -> None:
    """In a child: stop when the pipe from the parent closes, as it does even if the parent is killed."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    if os.environ.pop(_LIFELINE, None):
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def removed_if_killed(folder: Path) -> Iterator[None]:
    """Have another process remove the folder if this one dies within the block, as by ``kill -9``."""
    command = [sys.executable, "-I", "-S", "-c", _SWEEPER, str(folder.absolute())]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as sweeper:
        assert sweeper.stdin
        pipe = sweeper.stdin.fileno()
        _sweepers_pipes.add(pipe)
        try:
            yield
        finally:
            _sweepers_pipes.remove(pipe)
            sweeper.kill()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that only this user can read. It is removed when the block ends, or this process."""
    scratch = tempfile.TemporaryDirectory(prefix="fedaudit-")
    with removed_if_killed(Path(scratch.name)), scratch:
        yield Path(scratch.name)


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Within the block, Python searches less often for objects that only refer to each other."""
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def free_port() -> int:
    """A port on loopback for a server that starts soon.

    One connection is made and closed on it. For a minute after that, Linux gives the port to nobody who asks for just
    any, while a server that names it can have it.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        accepted.close()
        return listener.getsockname()[1]
