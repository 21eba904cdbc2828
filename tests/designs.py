"""Synthetic people with several sessions each, and no effect of site or diagnosis."""

import numpy as np
import pandas as pd


def sessions(rng, per_person=(3, 3, 3), people=30, width=40, correlation=0.9):
    """A row for each session, as BIDS lists them. ``per_person`` has the number of sessions at each site."""
    n = people * len(per_person)
    counts = np.repeat(per_person, people)
    frame = pd.DataFrame(
        {
            "participant_id": [f"sub-{number + 1:04d}" for number in range(n)],
            "site": np.repeat([f"S{number}" for number in range(len(per_person))], people),
            "age": rng.integers(80, 240, n) / 4,
            "sex": rng.choice(["F", "M"], n),
            "diagnosis": np.resize(["control", "patient"], n),
        }
    )
    frame = frame.loc[frame.index.repeat(counts)].reset_index(drop=True)
    frame["session_id"] = [f"ses-{number + 1:02d}" for count in counts for number in range(count)]
    own = np.repeat(rng.normal(size=(n, width)), counts, axis=0)
    return frame, np.sqrt(correlation) * own + np.sqrt(1 - correlation) * rng.normal(size=own.shape)


def write_sessions(folder, frame, x):
    """Write participants.tsv and x.tsv."""
    frame.to_csv(folder / "participants.tsv", sep="\t", index=False)
    labels = frame.filter(["participant_id", "session_id", "site"]).reset_index(drop=True)
    labels.join(pd.DataFrame(x).add_prefix("f")).to_csv(folder / "x.tsv", sep="\t", index=False)
