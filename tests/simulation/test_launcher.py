import json
import subprocess
import sys

from fedaudit.simulation.launcher import Command, write_commands

DRAWS = """
import json, os, random, sys
import numpy as np
from fedaudit.protocol.keys import new_key, public_line

print(json.dumps([os.getpid(), random.random(), np.random.random(), public_line(new_key())]))
sys.exit(int(sys.argv[1]))
"""


def test_each_fork_draws_its_own_secrets_and_has_its_own_log_and_exit_status(tmp_path):
    (tmp_path / "draws.py").write_text(DRAWS)
    statuses = ["0", "3", "4"]
    commands = [Command("draws", [status], f"{status}.log", f"{status}.jsonl") for status in statuses]
    write_commands(commands, tmp_path / "commands.json", report=False)
    subprocess.run([sys.executable, "-m", "fedaudit.simulation.launcher", "commands.json"], cwd=tmp_path, check=True)

    drawn = [json.loads((tmp_path / command.log).read_text()) for command in commands]
    assert [len(set(values)) for values in zip(*drawn, strict=True)] == [3, 3, 3, 3]
    endings = [json.loads((tmp_path / command.events).read_text()) for command in commands]
    assert endings == [{"ended": 0}, {"ended": 3}, {"ended": 4}]
