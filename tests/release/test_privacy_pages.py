"""The pages for data stewards say what the code does."""

import json
import math
import re
import tomllib
from pathlib import Path
from statistics import NormalDist

import pytest

from fedaudit.config.policy import Budget, Policy
from fedaudit.disclosure.dp.calibration import run_strength
from fedaudit.disclosure.dp.noise import strength
from fedaudit.disclosure.refusals import Rule
from fedaudit.protocol.registry import EXCEPTIONS

ROOT = Path(__file__).parents[2]


def rows_under(page: str, header: str) -> list[list[str]]:
    """The cells of each row, in all tables of the page whose first column has this header."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    rows = []
    for body in re.findall(rf"^\| {re.escape(header)} \|.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        for line in body.splitlines():
            rows.append([cell.strip() for cell in line.strip("|").split("|")])
    return rows


def as_in_a_site_file(value: object) -> str:
    if value is None:
        return "unset"
    return f"`{json.dumps(value)}`"


def test_the_policy_table_quotes_the_definition_of_every_setting():
    quoted = [(key, meaning) for key, _, _, meaning in rows_under("privacy.md", "Key")]
    assert quoted == [(f"`{key}`", Policy.definition(key)) for key in Policy.model_fields]


@pytest.mark.parametrize("key", Policy.model_fields)
def test_the_policy_table_has_the_new_files_value_in_bold_where_it_is_not_the_default(key):
    site_file = tomllib.loads((ROOT / "sites/site.toml").read_text(encoding="utf-8"))
    in_new_file = as_in_a_site_file(site_file["policy"].get(key))
    default = as_in_a_site_file(getattr(Policy(), key))
    if in_new_file != default:
        in_new_file = f"**{in_new_file}**"
    assert [f"`{key}`", in_new_file, default] in [row[:3] for row in rows_under("privacy.md", "Key")]


def test_the_page_counts_the_statistics_that_see_rows():
    assert f"There are {len(EXCEPTIONS)} [declared exceptions]" in (ROOT / "docs/privacy.md").read_text("utf-8")


def test_every_code_of_a_refusal_is_explained_once():
    explained = [row[0] for row in rows_under("rules.md", "Code")]
    assert sorted(explained) == sorted(f"`{rule.value}`" for rule in Rule)


@pytest.mark.parametrize("epsilon", [1, 4, 8])
def test_the_table_for_choosing_a_budget_follows_from_the_nodes_calibration(epsilon):
    mu = run_strength(Budget(epsilon=epsilon))
    highest_auc = NormalDist().cdf(mu / math.sqrt(2))
    runs = math.floor((strength(8, 1e-5) / mu) ** 2)
    calculated = [str(epsilon), f"{highest_auc:.2f}", str(runs)]
    assert calculated in [row[:3] for row in rows_under("dp.md", "ε of one run")]
