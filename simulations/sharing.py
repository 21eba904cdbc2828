"""Export ADHD-200's ALFF from every site with several settings, and probe the stacked exports.

python simulations/sharing.py ../shared/data/adhd200 [--clip 40]
"""

import argparse
import tempfile
from pathlib import Path

from fedaudit.analyses.leakage.compute import Identifiability
from fedaudit.config.policy import Budget
from fedaudit.simulation.deployment import write_deployment
from fedaudit.simulation.pooled import Pooled
from fedaudit.simulation.probe import Shared, probe_rows
from fedaudit.site.export import Export, export_rows
from fedaudit.site.loading import load_site
from fedaudit.terminal import Terminal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clip", type=float, default=40)
    options = parser.parse_args()
    quiet = Terminal(quiet=True)
    pattern = str(options.data.absolute() / "timeseries/sfnwmrda{id}_*.gz")
    pooled = Pooled(options.data / "participants.tsv", pattern, only=["cohort"], overrides={"features": ["alff"]})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        consortium = write_deployment(pooled, folder, folder / "sites", quiet.say)
        consortium.open().run()
        tables = [folder / f"{number}.tsv" for number in range(len(consortium.site_files))]
        for epsilon in (None, 100, 8):
            budget = Budget(epsilon=epsilon) if epsilon else None
            export = Export("alff", "combat", ("site", "age", "sex"), options.clip if budget else None, budget)
            for path, table in zip(consortium.site_files.values(), tables, strict=True):
                export_rows(load_site(path), export, table, quiet.say, force=True)
            results = probe_rows(Shared("alff", tables), folder / "probed", quiet, force=True)
            (best,) = results.rows(Identifiability)
            attributes = {row["variable"]: round(row["value"], 2) for row in results.tables["leakage_attributes"]}
            print(
                f"ε {epsilon}, noise SD {export.noise_sd}: {best.probe} tells the site at {best.balanced_accuracy:.1%} "
                f"({best.balanced_accuracy_low:.1%} to {best.balanced_accuracy_high:.1%}, chance {best.chance:.1%}); "
                f"{attributes}",
                flush=True,
            )


if __name__ == "__main__":
    main()
