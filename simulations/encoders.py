"""Speed and memory of the encoders, at their published sizes, on untrained weights and synthetic scans.

    python simulations/encoders.py ratio                against the plain formulation
    python simulations/encoders.py scans --device cuda  scans a second, and where the time goes
    python simulations/encoders.py memory               peak memory for a 2 mm scan of 1,200 frames

The plain formulation stores the attention scores, builds its masks at every call and updates every
token in every layer. It has no decoder. `ratio` stops if its embedding differs from the product's.
"""

import argparse
import itertools
import math
import resource
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from fedaudit.config.models import ACTION_MODELS, ACTION_REGIONS, Model
from fedaudit.embedding.encoders import Encoder, Scan, embed_scans, load_encoder, noise_scan
from fedaudit.embedding.encoders.brainlm import token_order
from fedaudit.embedding.encoders.builtin import PUBLISHED
from fedaudit.embedding.encoders.devices import choose_device
from fedaudit.embedding.encoders.encoder import VOLUME_SHAPE, Array
from fedaudit.embedding.encoders.weights import untrained

COORDINATES = 40 * noise_scan((424, 3), seed=1)[:]


class MaskedScan:
    """Noise inside an ellipsoid of a brain's size, stored as the voxels inside it alone."""

    def __init__(self, frames: int) -> None:
        i, j, k = np.indices(VOLUME_SHAPE, sparse=True)
        self.brain = ((i - 45) / 35) ** 2 + ((j - 54) / 44) ** 2 + ((k - 42) / 36) ** 2 <= 1
        self.values = noise_scan((frames, int(self.brain.sum())), seed=2)[:]
        self.values += 100
        self.shape = (frames, *VOLUME_SHAPE)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, frames: slice, /) -> Array:
        volumes = np.zeros((len(self.values[frames]), *VOLUME_SHAPE), np.float32)
        for volume, values in zip(volumes, self.values[frames], strict=True):
            volume[self.brain] = values
        return volumes


class Plain:
    """The models as their formulas read, for one window."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.config: Any = PUBLISHED[name]
        self.device = device
        self.w = {key: tensor.to(device) for key, tensor in untrained(self.config, seed=0).items()}
        self.order = torch.tensor(token_order("shuffled", 4240), device=device)
        self.forward = {"old_13M": self.brainlm, "swift": self.swift}[name]

    @torch.inference_mode()
    def encode(self, windows: Array) -> Array:
        return self.forward(torch.from_numpy(windows[0]).to(self.device).float())[None].cpu().numpy()

    def linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.w[f"{name}.weight"], self.w.get(f"{name}.bias"))

    def norm(self, name: str, x: Tensor, eps: float = 1e-5) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.w[f"{name}.weight"], self.w[f"{name}.bias"], eps)

    @staticmethod
    def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = (query / math.sqrt(query.shape[-1])) @ key.mT
        return (scores if mask is None else scores + mask).softmax(dim=-1) @ value

    def brainlm(self, window: Tensor) -> Tensor:
        start = "vit.embeddings"
        eps = self.config.layer_norm_eps
        place = self.linear(f"{start}.xyz_embedding_projection", torch.tensor(COORDINATES).to(self.device))
        h = self.linear(f"{start}.signal_embedding_projection", window.T.reshape(424, 10, 20))
        h = h + place[:, None] + self.w[f"{start}.pos_embedding.pe"][:10]
        h = torch.cat([self.w[f"{start}.cls_token"][0], h.flatten(0, 1)[self.order]])
        for layer in self.config.layers:
            query, key, value = (
                self.linear(f"{layer}.attention.self.{part}", h).view(1, -1, 4, 128).transpose(1, 2)
                for part in ("query", "key", "value")
            )
            kernel = self.w[f"{layer}.attention.self.conv.weight"]
            a = self.attention(query, key, value) + functional.conv2d(value, kernel, None, 1, (32, 0), 1, 4)
            a = self.linear(f"{layer}.attention.output.dense", a[0].transpose(0, 1).flatten(1))
            h = self.norm(f"{layer}.attention.output.LayerNorm", h + a, eps)
            inner = functional.gelu(self.linear(f"{layer}.intermediate.dense", h))
            h = self.norm(f"{layer}.output.LayerNorm", h + self.linear(f"{layer}.output.dense", inner), eps)
        return self.norm("vit.layernorm", h, eps)[0]

    def swift(self, window: Tensor) -> Tensor:
        patches = window.view(20, 16, 6, 16, 6, 16, 6).permute(1, 3, 5, 0, 2, 4, 6).flatten(4)
        h = self.linear("model.patch_embed.fc", patches)
        for stage, (depth, heads) in enumerate(zip(self.config.depths, self.config.num_heads, strict=True)):
            for table in ("pos_embed", "time_embed"):
                h = h + self.w[f"model.pos_embeds.{stage}.{table}"][0].movedim(0, -1)
            layer = f"model.layers.{stage}"
            for index in range(depth):
                h = self.swin_block(f"{layer}.blocks.{index}", h, heads, shifted=index % 2 == 1 and stage < 3)
            if stage < 3:
                h = torch.cat([h[a::2, b::2, c::2] for a, b, c in itertools.product((0, 1), repeat=3)], -1)
                h = self.linear(f"{layer}.downsample.reduction", self.norm(f"{layer}.downsample.norm", h))
        return h.flatten(0, 3).mean(dim=0)

    def swin_block(self, block: str, h: Tensor, heads: int, shifted: bool) -> Tensor:
        grid = h.shape[:4]
        axes = (0, 1, 2, 3)
        size = [min(length, 4) for length in grid]
        counts = [length // window for length, window in zip(grid, size, strict=True)]
        shift = [2 if shifted and length > 4 else 0 for length in grid]

        def partition(x: Tensor) -> Tensor:
            x = x.reshape(*itertools.chain(*zip(counts, size, strict=True)), -1)
            return x.permute(0, 2, 4, 6, 1, 3, 5, 7, 8).reshape(math.prod(counts), math.prod(size), -1)

        x = self.norm(f"{block}.norm1", h)
        mask = None
        if shifted:
            x = x.roll([-step for step in shift], axes)
            zones = torch.zeros(grid, device=self.device)
            for axis in axes:
                zones.narrow(axis, grid[axis] - shift[axis], shift[axis]).add_(2**axis)
            zones = partition(zones)
            mask = torch.where(zones == zones.mT, 0.0, -100.0)[:, None]
        qkv = self.linear(f"{block}.attn.qkv", partition(x)).unflatten(-1, (3, heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        x = self.attention(query, key, value, mask).transpose(1, 2).flatten(2)
        x = self.linear(f"{block}.attn.proj", x).view(*counts, *size, -1)
        x = x.permute(0, 4, 1, 5, 2, 6, 3, 7, 8).reshape(h.shape)
        h = h + (x.roll(shift, axes) if shifted else x)
        inner = functional.gelu(self.linear(f"{block}.mlp.linear1", self.norm(f"{block}.norm2", h)))
        return h + self.linear(f"{block}.mlp.linear2", inner)


def load(name: str, device: str) -> Encoder:
    model = Model.model_validate({"name": name, "untrained": True})
    return load_encoder(model, coordinates=COORDINATES, device=device)


def scan_for(encoder: Encoder, frames: int) -> Scan:
    if encoder.input == "volume":
        return MaskedScan(frames)
    regions = ACTION_REGIONS if encoder.fingerprint["model"] in ACTION_MODELS else 424
    return noise_scan((frames, regions), seed=2)[:]


def seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Wall time, and CPU time summed over threads."""
    wall = time.perf_counter()
    cpu = time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def embed(encoder: Encoder, scan: Scan, copies: int) -> None:
    for _, result in embed_scans(encoder, enumerate([scan] * copies)):
        if isinstance(result, Exception):
            raise result


def ratio(name: str, device: str, repeats: int) -> None:
    encoder = load(name, device)
    plain = Plain(name, choose_device(device))
    window = next(iter(encoder.windows(scan_for(encoder, 20 if name == "swift" else 200))))[None]
    sides = [partial(side.encode, window) for side in (encoder, plain)]
    difference = np.abs(sides[0]() - sides[1]()).max()
    if not difference < 5e-5:
        raise SystemExit(f"{name}: the two formulations differ by {difference:.1e}")
    # The sides take turns, so that other load on the machine slows both.
    fast, slow = np.median([[seconds(side) for side in sides] for _ in range(repeats)], axis=0)
    print(f"{name}, one window, median of {repeats}; the embeddings differ by {difference:.1e}")
    for clock, ours, theirs in zip(("wall", "CPU"), fast, slow, strict=True):
        print(f"  {clock:4} plain {theirs:.3f} s, fedaudit {ours:.3f} s: {theirs / ours:.2f} times as fast")


def scans(name: str, device: str, repeats: int) -> None:
    encoder = load(name, device)
    scan = scan_for(encoder, 200)
    windows = list(encoder.windows(scan))
    batch = np.stack(list(itertools.islice(itertools.cycle(windows), encoder.batch_size)))
    copies = math.lcm(len(batch), len(windows)) // len(windows)
    encoder.encode(batch)
    whole = np.median([seconds(partial(embed, encoder, scan, copies))[0] for _ in range(repeats)]) / copies
    prepare = seconds(lambda: list(encoder.windows(scan)))[0]
    encode = seconds(partial(encoder.encode, batch))[0] * len(windows) / len(batch)
    print(f"{name}: {1 / whole:.2f} scans of 200 frames a second, in batches of {len(batch)}")
    print(f"  a scan takes {1000 * prepare:.1f} ms to prepare and {1000 * encode:.1f} ms to encode")
    on_gpu = choose_device(device).type == "cuda"
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * on_gpu
    every_thread = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    with profile(activities=activities, experimental_config=every_thread) as trace:
        encoder.encode(batch)
    spent = {
        event.key: event.self_device_time_total if on_gpu else event.self_cpu_time_total
        for event in trace.key_averages()
        if event.key.startswith("aten::")
    }
    for key in sorted(spent, key=spent.__getitem__, reverse=True)[:6]:
        print(f"  {spent[key] / sum(spent.values()):4.0%} {key.removeprefix('aten::')}")
    if on_gpu:
        print(f"  {torch.cuda.max_memory_allocated() / 1e9:.1f} GB of GPU memory at the peak")
        torch.cuda.reset_peak_memory_stats()


def memory(device: str) -> None:
    encoder = load("swift", device)
    scan = MaskedScan(1200)
    wall, cpu = seconds(partial(embed, encoder, scan, 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB.
    print(f"swift, 1,200 frames: {wall:.1f} s wall, {cpu:.1f} s CPU; the process peaked at {peak:.2f} GB,")
    print(f"  of which the masked scan is {scan.values.nbytes / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", nargs="?", default="ratio", choices=["ratio", "scans", "memory"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=PUBLISHED, default=PUBLISHED, help="for `scans`")
    options = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {choose_device(options.device)}")
    if options.measure == "memory":
        memory(options.device)
    elif options.measure == "scans":
        for name in options.models:
            scans(name, options.device, options.repeats)
    else:
        for name in ("old_13M", "swift"):
            ratio(name, options.device, options.repeats)


if __name__ == "__main__":
    main()
