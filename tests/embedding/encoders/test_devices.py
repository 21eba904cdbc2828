import subprocess
import sys

import numpy as np
import pytest
import torch

from fedaudit.config.models import Model
from fedaudit.embedding.encoders import builtin, embed_scans, load_encoder
from fedaudit.embedding.encoders.devices import choose_device
from fedaudit.errors import InputError

MODEL = Model(name="action_transformer", untrained=True)
AFTER_OTHER_CODE_CHOSE_TF32 = """
import numpy as np, torch
from fedaudit.config.models import Model
from fedaudit.embedding.encoders import load_encoder

backends = torch.backends
backends.fp32_precision = "tf32"
backends.mkldnn.conv.fp32_precision = "bf16"
load_encoder(Model(name="action_gcn", untrained=True), device="cpu").encode(np.eye(116, dtype="f4")[None])
operations = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul
print(*{operation.fp32_precision for operation in operations}, backends.cudnn.allow_tf32)
"""


def allocate_too_much(*arguments):
    """The real failure of torch's allocator, which is a plain RuntimeError."""
    return torch.empty(2**50)


def test_arithmetic_is_ieee_whatever_other_code_has_set():
    printed = subprocess.check_output([sys.executable, "-c", AFTER_OTHER_CODE_CHOSE_TF32], text=True)
    assert printed.split() == ["ieee", "False"]


def test_running_out_of_memory_on_the_cpu_is_said_in_words(monkeypatch, rng):
    encoder = load_encoder(MODEL, device="cpu")
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", allocate_too_much)
    with pytest.raises(InputError, match="One window does not fit in memory"):
        list(embed_scans(encoder, [(0, rng.normal(size=(9, 116)))]))
    monkeypatch.setattr(builtin, "untrained", allocate_too_much)
    with pytest.raises(InputError, match="weights of action_transformer do not fit in memory"):
        load_encoder(MODEL, device="cpu")


def test_another_fault_is_not_taken_for_lack_of_memory():
    with pytest.raises(RuntimeError, match="shapes"):
        load_encoder(MODEL, device="cpu").encode(np.ones((1, 5, 5), np.float32))


@pytest.mark.parametrize("name", ["auto", "cuda:0"])
def test_a_gpu_that_is_too_old_is_named_with_the_way_out(monkeypatch, name):
    """The GPU is a stand-in, which fails as CUDA does."""

    def no_kernel(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging, ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(InputError, match=r"on cuda.*no kernel image.*device\. The GPU may be too old.*--device cpu"):
        choose_device(name)
