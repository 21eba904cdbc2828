"""Writing checkpoints in the official formats."""

import argparse
import collections
import json
import sys
import types
from unittest import mock

import numpy as np
import torch
from safetensors.torch import save_file


def write_transformers(folder, settings, tensors, file="pytorch_model.bin"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"mask_ratio": 0.75, "torch_dtype": "float32"} | settings))
    (save_file if file.endswith(".safetensors") else torch.save)(tensors, folder / file)
    return folder


def write_lightning(folder, settings, tensors, container="AttributeDict", **extra):
    """As training leaves one: with objects of classes that cannot be imported when it is read."""
    module = types.ModuleType("pytorch_lightning")
    for name, base in (("AttributeDict", dict), ("ModelCheckpoint", object)):
        setattr(module, name, type(name, (base,), {"__module__": module.__name__}))
    callback = module.ModelCheckpoint()
    callback.best = np.array([0.5])
    kind = {"AttributeDict": module.AttributeDict, "Namespace": argparse.Namespace, "dict": dict}[container]
    content = {
        "epoch": 3,
        "state_dict": collections.OrderedDict(tensors),
        "hyper_parameters": kind(**settings, args=argparse.Namespace(lr=1e-3), root=folder),
        "callbacks": {module.ModelCheckpoint: callback},
        "optimizer_states": [collections.defaultdict(dict, {0: {"step": torch.tensor(7.0)}})],
    }
    folder.mkdir(exist_ok=True)
    with mock.patch.dict(sys.modules, {module.__name__: module}):
        torch.save(content | extra, folder / "contrastive_pretrained.ckpt")
    return folder / "contrastive_pretrained.ckpt"
