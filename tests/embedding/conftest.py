"""Three nodes with tiny synthetic scans, deployed as files."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from typer.testing import CliRunner

from fedaudit.cli import app
from fedaudit.config.base import load
from fedaudit.config.site import Site
from fedaudit.config.study import Study
from fedaudit.coordinator.run import coordinate
from fedaudit.enrolment.approval import site_approval_code
from fedaudit.protocol.keys import new_key, public_line, save_key
from fedaudit.site.node import SiteNode
from fedaudit.transport.flower.certificates import issue
from fedaudit.transport.in_process import InProcess
from tests.embedding.scans.images import SPACE, grid_of, save

GRID = grid_of((6, 4, 4), (8, 8, 8), (-24, -16, -16))
LABELS = np.broadcast_to(np.arange(1, 7)[:, None, None], GRID[0]).astype(np.int16)
GAINS = {"A": 1, "B": 10, "C": 0.1}
PEOPLE, FRAMES = 8, 40
SMALL = {"name": "old_13M", "untrained": True, "size": "small"}


@dataclass
class Deployment:
    folder: Path
    series: dict
    """What each scan's regions hold."""

    def edit(self, name, table, **settings):
        path = self.folder / name
        content = inner = tomllib.loads(path.read_text())
        for key in filter(None, table.split(".")):
            inner = inner.setdefault(key, {})
        inner.update(settings)
        for key in [key for key, value in settings.items() if value is None]:
            del inner[key]
        path.write_text(tomli_w.dumps(content))

    def study(self, **embedding):
        self.edit("study.toml", "embedding", **embedding)
        if "models" in embedding:
            self.edit("study.toml", "", features=[*embedding["models"], "fnc", "alff"])

    def scan(self, name, series):
        self.series[name] = series
        return save(self.folder / f"{name}.nii.gz", series.T[LABELS - 1], GRID)

    def use_ready_series(self):
        for name, series in self.series.items():
            np.savetxt(self.folder / f"{name}.txt", series)
        for node in GAINS:
            self.edit(f"{node}.toml", "", scans=None)
            self.edit(f"{node}.toml", "data", timeseries="{id}_*.txt", tr=2)

    def embed(self, *options, node="A"):
        ended = CliRunner().invoke(app, ["embed", str(self.folder / f"{node}.toml"), *options], catch_exceptions=False)
        assert ended.exit_code == 0, ended.output
        return ended.output

    def table(self, name, node="A"):
        return pd.read_csv(self.folder / node / name, sep="\t", index_col=0)

    def approve(self):
        if not (self.folder / "ca.pem").exists():
            issue(self.folder, "127.0.0.1")
        study = load(Study, self.folder / "study.toml")
        for name in (f"{node}.toml" for node in GAINS):
            self.edit(name, "", approved=site_approval_code(load(Site, self.folder / name), study))

    def connect(self):
        self.approve()
        self.nodes = {node: SiteNode.open(load(Site, self.folder / f"{node}.toml")) for node in GAINS}
        handlers = {name: site.node.handle for name, site in self.nodes.items()}
        return load(Study, self.folder / "study.toml"), InProcess(handlers)

    def audit(self):
        return coordinate(*self.connect(), keep=lambda _: None)


@pytest.fixture
def deployment(tmp_path, rng):
    made, keys = Deployment(tmp_path, {}), {node: new_key() for node in GAINS}
    study = {
        "features": ["m_untrained", "fnc", "alff"],
        "analyses": ["permanova"],
        "covariates": [],
        "test_fraction": 0,
        "variables": {"age": {}},
        "nodes": {node: {"sites": [node], "key": public_line(key)} for node, key in keys.items()},
        "embedding": {"frames": FRAMES, "scaling": "scan", "atlas": "toy", "models": {"m_untrained": SMALL}},
    }
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study))
    save(tmp_path / "atlas.nii", LABELS, GRID)
    for node, gain in GAINS.items():
        ids = [f"{node}{number}" for number in range(PEOPLE)]
        (tmp_path / f"{node}.tsv").write_text("participant_id\tage\n" + "".join(f"{id_}\t30\n" for id_ in ids))
        for id_ in ids:
            made.scan(f"{id_}_1", 1000 + gain * rng.normal(size=(FRAMES + 10, 6)))
        save_key(keys[node], tmp_path / f"{node}.key")
        site = {
            "name": node,
            "key": f"{node}.key",
            "study": "study.toml",
            "out": node,
            "state": f"{node}-state",
            "coordinator": {"address": "127.0.0.1:1", "ca": "ca.pem"},
            "data": {"participants": f"{node}.tsv"},
            "scans": {"pattern": "{id}_*.nii.gz", "space": SPACE, "tr": 2},
            "embedding": {"atlas": "atlas.nii", "device": "cpu"},
            "policy": {"allow_wide": True},
        }
        (tmp_path / f"{node}.toml").write_text(tomli_w.dumps(site))
    return made
