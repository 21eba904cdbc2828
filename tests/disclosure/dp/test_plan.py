"""The planner's forecast holds on synthetic data, and says which analyses are not worth their share."""

import numpy as np
import pytest

from fedaudit.analyses.permanova.private import between
from fedaudit.analyses.private_plan import outlook
from fedaudit.disclosure.dp import budget
from fedaudit.verdicts.verdict import verdicts
from tests.consortium import consortium, people
from tests.disclosure.dp import oracles
from tests.disclosure.dp.conftest import results_of
from tests.enrolment.conftest import fedaudit

SIZES = (60, 80, 100, 120, 140)


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "epsilon"), [("local", 3), ("shared", 1.5)])
def test_the_forecast_effect_is_mostly_found_and_a_third_of_it_mostly_not(tmp_path, rng, monkeypatch, noise, epsilon):
    monkeypatch.setattr(between, "DRAWS", 999)
    monkeypatch.setattr(budget, "_epsilon", lambda *_: 0)
    frame = people(rng, SIZES)
    settings = {"analyses": ["permanova"], "dp": {"epsilon": epsilon, "noise": noise}, "policy": {"honest_nodes": 5}}
    within, offsets = rng.normal(size=(len(frame), 40)), rng.normal(size=(5, 40))[frame.site.factorize()[0]]
    offsets -= offsets.mean(axis=0)
    study = consortium(tmp_path, frame, within, **settings).study
    forecast = outlook(study, SIZES, 40, saving=5 if noise == "shared" else 1).site_effect

    def found(r2):
        x = within + offsets / offsets.std() * np.sqrt(r2 / (1 - r2))
        assert oracles.adjusted_r2(x, frame.site) == pytest.approx(r2, abs=0.005)
        runs = [
            results_of(consortium(tmp_path / f"{r2} {seed}", frame, x, seed=seed, **settings)) for seed in range(12)
        ]
        return sum(verdicts(results)[0].outcome == "site_outweighs" for results in runs)

    assert found(forecast) >= 8 and found(forecast / 3) <= 5


def test_the_command_says_what_is_not_worth_its_share():
    def said(*options):
        return " ".join(fedaudit("plan", *map(str, SIZES), *options).split())

    assert "not worth their share" in said("--epsilon", "1") and '["permanova"]' in said("--epsilon", "1")
    assert "worth" not in said("--epsilon", "8", "--honest-nodes", "5")
    alone = oracles.epsilon(oracles.strength(0.99, 1e-5) * 2**0.5, 1e-5)
    assert f"at most ε = {np.ceil(100 * alone) / 100}" in said("--epsilon", "1", "--honest-nodes", "2")
    assert "any size" in said("--epsilon", "0.05", "--only", "permanova")
