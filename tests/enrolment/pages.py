"""A coordinator and three operators who do what their pages say, each in a folder of their own, with ADHD-200.

They replace the examples' names by their own, and pass on files and the approval code. All else comes from the pages.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from scipy.signal import periodogram

ROOT = Path(__file__).parents[2]
NODES = {"kki": ["KKI"], "nyu": ["NYU"], "peking": ["Peking_1", "Peking_2", "Peking_3"]}
TRS = {"kki": 2.5, "nyu": 2.0, "peking": 2.0}
NOBODY = 65534
TEST_OF_CONNECTION = "fedaudit check kki/site.toml --connect"

# Every Python process records each address that it dials, binds or looks up.
WATCHER = """
import json, os, sys

def record(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind"):
        where = arguments[1]
    elif event.startswith(("socket.getaddrinfo", "socket.gethostby", "socket.getnameinfo")):
        where = arguments[:2]
    else:
        return
    if where is not None:
        with open(os.environ["SOCKET_LOG"], "a") as log:
            log.write(json.dumps([event, where, os.getuid()], default=bytes.decode) + "\\n")

sys.addaudithook(record)
"""


def steps(page):
    """For each numbered section, its blocks as (language, text). A diff is given as the TOML that it leads to."""
    return [[as_toml(*block) for block in blocks] for blocks in written_steps(page)]


def as_toml(language, text):
    if language != "diff":
        return language, text
    return "toml", "".join(f"{line[1:]}\n" for line in text.splitlines() if not line.startswith("-"))


def edited(text, diff):
    """A file after someone has made a page's diff in an editor: under each heading, lines go and lines come."""
    lines = text.splitlines()
    place = 0
    for change in filter(None, diff.splitlines()):
        sign, line = change[0], change[1:]
        if sign == "+":
            lines.insert(place, line)
            place += 1
        elif sign == "-":
            place = next(number for number in range(place, len(lines)) if lines[number].startswith(line))
            del lines[place]
        else:
            place = lines.index(line) + 1
    return "\n".join(lines) + "\n"


def written_steps(page):
    sections = re.findall(r"^## \d+\..*?(?=^## |\Z)", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return [re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE) for section in sections]


def merge(table, changes):
    for key, value in changes.items():
        merge(table[key], value) if isinstance(value, dict) else table.update({key: value})


@dataclass
class Person:
    """Someone without root and without a writable home."""

    folder: Path
    settings: str
    words: dict
    """What they type in the place of the page's examples."""
    prefix: list = field(default_factory=list)
    said: str = ""

    def __post_init__(self):
        for name in ("home", "tmp", "watcher"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "watcher/sitecustomize.py").write_text(WATCHER)
        (self.folder / "home").chmod(0o555)
        if os.geteuid() == 0:
            for folder in (self.folder, self.folder / "tmp"):
                os.chown(folder, NOBODY, NOBODY)
            # The interpreter may be under root's home, so reading is the one privilege that stays.
            reading = ["--inh-caps=-all,+dac_read_search", "--ambient-caps=+dac_read_search"]
            self.prefix = [
                *self.prefix,
                "setpriv",
                f"--reuid={NOBODY}",
                f"--regid={NOBODY}",
                "--clear-groups",
                *reading,
            ]

    def typed(self, text):
        for example, own in self.words.items():
            text = text.replace(example, own)
        return text

    def start(self, commands):
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}:/usr/sbin",
            "PYTHONPATH": f"{self.folder / 'watcher'}:{ROOT}",
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "SOCKET_LOG": str(self.folder / "sockets.jsonl"),
            "OMP_NUM_THREADS": "1",
        }
        return subprocess.Popen(
            [*self.prefix, "bash", "-ec", self.typed(commands)],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, process):
        try:
            self.said += process.communicate(timeout=300)[0]
        finally:
            process.kill()
        assert process.returncode == 0, self.said

    def follow(self, *steps):
        for language, text in (block for blocks in steps for block in blocks):
            if language == "sh":
                self.finish(self.start(text))
            else:
                document = tomlkit.parse((self.folder / self.settings).read_text())
                merge(document, tomllib.loads(self.typed(text)))
                (self.folder / self.settings).write_text(tomlkit.dumps(document))

    def sockets(self):
        return [json.loads(line) for line in (self.folder / "sockets.jsonl").read_text().splitlines()]


def follow_the_pages(folder, data, address, prefixes=None):
    """Returns the coordinator and the operators. ``prefixes`` holds a command that puts each on their host."""
    prefixes = prefixes or {}
    words = {"audit.example.org:9443": address}
    coordinator = Person(folder / "coordinator", "adhd/study.toml", words, prefixes.get("coordinator", []))
    operators = {}
    for node, sites in NODES.items():
        words = {"kki": node, "KKI": sites[0], "tr = 2.5": f"tr = {TRS[node]}"}
        operators[node] = Person(folder / node, f"{node}/site.toml", words, prefixes.get(node, []))
        (folder / node / "timeseries").mkdir()
        for site in sites:
            file = shutil.copy(data / f"phenotypes/{site}_phenotypic.csv", folder / node)
            for number in pd.read_csv(file).iloc[:, 0]:
                for series in data.glob(f"timeseries/sfnwmrda{number:07d}_*"):
                    (folder / node / "timeseries" / series.name).symlink_to(series)

    start_study, invite, [(_, serve)] = steps("coordinator.md")
    (one_site, several_sites), *prepare, take_part = steps("site.md")
    with ThreadPoolExecutor(len(NODES)) as pool:

        def everyone(job):
            list(pool.map(job, operators))

        coordinator.follow(start_study)
        everyone(lambda node: operators[node].follow([several_sites if NODES[node][1:] else one_site]))
        for node in operators:
            shutil.copy(folder / node / node / f"{node}.request.json", coordinator.folder)
        coordinator.follow(invite)
        for operator in operators.values():
            shutil.copy(coordinator.folder / "adhd/invitation.json", operator.folder)
            operator.words["CODE"] = re.search(r"Approval code: (\S+)", coordinator.said)[1]
        serving = coordinator.start(serve)
        try:
            everyone(lambda node: operators[node].follow(*prepare))
            assert any(line.startswith("Waiting for") for line in serving.stdout)
            everyone(lambda node: operators[node].follow([("sh", TEST_OF_CONNECTION)], take_part))
            coordinator.finish(serving)
        finally:
            serving.terminate()
    return coordinator, operators


def pooled_pseudo_f(data):
    """The number of people, and ALFF's pseudo-F for site and diagnosis, from the tidy table and without fedaudit."""
    frame = pd.read_csv(data / "participants.tsv", sep="\t").dropna()
    frame = frame[frame.site.str.replace(" ", "_").isin([site for sites in NODES.values() for site in sites])]
    rows = []
    for person in frame.itertuples():
        (file,) = data.glob(f"timeseries/sfnwmrda{int(person.participant_id):07d}_*")
        frequency, power = periodogram(pd.read_csv(file, sep="\t").filter(like="Mean"), 1 / person.tr, axis=0)
        rows.append(np.sqrt(power[(frequency > 0.01 - 1e-12) & (frequency < 0.08 + 1e-12)]).mean(axis=0))
    x = pd.DataFrame(rows)

    def pseudo_f(labels):
        means, groups = x.groupby(labels.to_numpy()).transform("mean"), labels.nunique()
        between, within = (np.square(part).to_numpy().sum() for part in (means - x.mean(), x - means))
        return between / (groups - 1) / (within / (len(x) - groups))

    return len(x), {term: pseudo_f(frame[term]) for term in ("site", "diagnosis")}


def federated_pseudo_f(coordinator):
    results = json.loads((coordinator.folder / "results/results.json").read_text())
    rows = pd.DataFrame(results["tables"]["permanova"])
    rows = rows.query("harmonization == 'none' and rows == 'all' and adjusted_for == 'none'")
    return results["n_participants"], dict(zip(rows.term, rows.pseudo_f, strict=True))
