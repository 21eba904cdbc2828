"""Run an audit and then save it, and print as JSON what each of the two did to files and sockets.

python -B -m tests.api.watching STUDY_AS_JSON FOLDER
"""

import json
import os
import sys

import numpy as np

import fedaudit
from tests.consortium import embeddings, people

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
effects = []


def record(event, arguments):
    if event in ("os.mkdir", "socket.bind", "socket.connect") or (event == "open" and arguments[2] & WRITING):
        effects.append((event, str(arguments[0])))


def so_far():
    return {"effects": list(effects), "has_matplotlib": "matplotlib" in sys.modules}


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    frame = people(rng)
    x = embeddings(rng, frame, width=6)
    study = json.loads(sys.argv[1])
    if "dp" in study:
        import torch._dynamo  # noqa: F401  # PyTorch's optimizers import this, which makes an empty cache folder
    sys.addaudithook(record)

    result = fedaudit.audit(frame, {"x": x}, study=study)
    assert str(result) and len(result.verdicts) and result.tables and result.notes
    seen = {"audit": so_far()}
    result.save(sys.argv[2], report=False)
    seen["save"] = so_far()
    print(json.dumps(seen))
