"""Check exact mode against its guarantee, through real nodes and gates in one process.

    python simulations/disclosure.py ADHD200_FOLDER

The folder holds participants.tsv and timeseries/. Every figure comes from one particular attack on one split, so it is
a lower bound: a better attack can only learn more. The exit status is 1 if a row is recovered under
allow_dominant = false, if a control fails to recover its rows, or if an AUC under the cap is over its target.
"""

import argparse
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import disclosure_counts as counts
import disclosure_known as known
import disclosure_rows as rows
import numpy as np
import pandas as pd
from disclosure_setup import (
    CAPPED,
    DOMINANT,
    NO_CAP,
    POLICIES,
    WIDE,
    Consortium,
    Sample,
    adhd200,
    synthetic,
    without_dominant,
)

TARGETS = {known.MEMBERSHIP: 0.65, known.DIAGNOSIS: 0.75}
"""The AUCs that a new site file's cap on columns aims to stay under."""
EXACT = 1e-6
"""An error, in SDs, that the controls of altered queries must stay under."""
RUNS = 6
"""In which single numbers are aimed, each at another column."""

Case = tuple[Sample, str]
"""With the name of a policy."""
Row = dict[str, Any]


@cache
def audited(sample: Sample, policy: str) -> Consortium:
    return Consortium(sample, POLICIES[policy]).audit()


def about(sample: Sample, policy: str) -> Row:
    return {"data": sample.name, "policy": policy}


def show(title: str, table: list[Row]) -> None:
    def digits(value: float) -> str:
        return f"{value:.0e}" if 0 < abs(value) < 0.005 else f"{value:.2f}"

    text = pd.DataFrame(table).to_string(index=False, float_format=digits, na_rep="-")
    print(f"\n{title}\n{text}", flush=True)


def honest_queries(cases: list[Case]) -> Iterator[str]:
    """This and the other checks print their table, and yield what fails."""
    table = []
    for sample, policy in cases:
        consortium = audited(sample, policy)
        found = list(rows.honest(consortium))
        draws, *attacks, control = found
        table += [about(sample, policy) | {"columns": consortium.view.width} | row for row in found]
        if control["rows recovered"] < 2 * rows.PAIRS:
            yield f"{sample.name}, {policy}: the control does not recover its pairs"
        for attack in attacks:
            if policy != DOMINANT and attack["rows recovered"] > draws["rows recovered"]:
                yield f"{sample.name}, {policy}: rows are recovered ({attack['guess']})"
    show("1a. Rows from an honest record. An error of 0 is exact, and 1 is that of the site's mean.", table)


def altered_queries(cases: list[Case]) -> Iterator[str]:
    table = []
    for sample, policy in cases:
        for row in rows.altered(sample, POLICIES[policy]):
            table.append(about(sample, policy) | row)
            if not row["control: no gate"] < EXACT:
                yield f"{sample.name}, {policy}: the control does not recover the {row['target']}"
            if policy != DOMINANT and row["error"] < row["draws, 5 %"] / 2:
                yield f"{sample.name}, {policy}: recovered the {row['target']}"
    show("1b. One row from altered queries. Errors are in the site's SDs, and a dash is a refusal.", table)


def aimed_statistics(cases: list[Case]) -> None:
    informed = []
    blind = []
    numbers = []
    training = []
    for sample, name in cases:
        case = about(sample, name)
        policy = POLICIES[name]
        informed.append(case | counts.with_known_features(Consortium(sample, policy)))
        training.append(case | counts.with_one_known_scan(Consortium(sample, policy)))
        for thresholds in (1, 3):
            blind.append(case | {"thresholds": thresholds} | counts.blind(Consortium(sample, policy), thresholds))
        errors = []
        for column in range(min(RUNS, audited(sample, name).view.width)):
            errors += counts.single_numbers(Consortium(sample, policy), column)
        hits = pd.Series(errors).dropna()
        numbers.append(case | {"numbers": len(errors), "held one person": len(hits), "largest error": hits.max()})
    show("2a. Counts of one run, aimed by someone who holds the test participants' features.", informed)
    show("2b. Counts of one run, aimed by someone who holds nobody's. 50 is the typical person's percentile.", blind)
    show("2c. Single numbers of several runs, aimed at one feature of an extreme person. Errors are in SDs.", numbers)
    show("2d. The counts of an unseen site, aimed at each training participant by someone with that scan.", training)


def known_person(cases: list[Case]) -> Iterator[str]:
    tables: dict[str, list[Row]] = {question: [] for question in TARGETS}
    for sample, policy in cases:
        consortium = audited(sample, policy)
        case = about(sample, policy) | {"columns": consortium.view.width}
        if not any(request.query.views() for request, _ in consortium.rounds.record):
            for table in tables.values():
                table.append(case | {"AUC": np.nan, "worst release": "nothing leaves"})
            continue
        for question, found in known.worst_releases(consortium).items():
            tables[question].append(case | found)
            if policy == CAPPED and found["AUC"] > TARGETS[question]:
                yield f"{sample.name}: the {question} AUC of {found['AUC']:.3f} is over {TARGETS[question]}"
    for part, (question, table) in zip("ab", tables.items(), strict=True):
        show(f"3{part}. A known person's {question}, from an honest record. Target: {TARGETS[question]}.", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("adhd200", type=Path)
    everyone = adhd200(parser.parse_args().adhd200)
    real = without_dominant(everyone)
    narrow = synthetic(columns=20)
    wide = synthetic(columns=116)
    alff = real[0]
    print(
        f"ADHD-200 has {len(real[0].people)} of its {len(everyone[0].people)} people here: those whom a node names as "
        "dominant are taken out, except under allow_dominant. FNC is a random projection onto that many columns."
    )

    # Under the cap, three sites of 25 would be audited in a single column.
    cases = [(narrow, NO_CAP), (wide, WIDE), (alff, CAPPED), (alff, WIDE)]
    failures = [*honest_queries([*cases, (everyone[0], DOMINANT)])]
    failures += altered_queries([*cases, (everyone[0], DOMINANT)])
    aimed_statistics(cases[:3])
    failures += known_person([(sample, policy) for policy in (CAPPED, NO_CAP, WIDE) for sample in real])
    print("", *(failures or ["No check failed."]), sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
