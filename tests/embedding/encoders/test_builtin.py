import numpy as np
import pytest
import torch

from fedaudit.config.models import Model
from fedaudit.embedding.encoders import embed_scans, load_encoder, noise_scan
from fedaudit.embedding.encoders.brainlm import token_order
from fedaudit.embedding.encoders.builtin import PUBLISHED
from fedaudit.embedding.encoders.encoder import VOLUME_SHAPE
from fedaudit.embedding.encoders.weights import untrained
from fedaudit.errors import InputError


def small(name, coordinates, device="auto", **settings):
    model = Model(name=name, untrained=True, size="small", **settings)
    return load_encoder(model, coordinates=coordinates, device=device)


def test_the_shuffle_is_a_fixed_permutation():
    # for n in 0 1 2 3 4 5 6 7 8 9; do echo "$(printf $n | sha256sum) $n"; done | sort
    assert token_order("shuffled", 10) == [9, 8, 4, 3, 0, 1, 7, 2, 6, 5]
    assert sorted(token_order("shuffled", 4240)) == token_order("natural", 4240) == list(range(4240))


def test_untrained_weights_are_the_same_everywhere(coordinates):
    # A change here makes sites on different versions disagree.
    assert small("old_13M", coordinates).fingerprint["weights"] == (
        "sha256:f942fea2f79a2783965fd798774ebf3a71392d2d01cd9a510f98e7dd8dcb2a7b"
    )


def test_untrained_weights_keep_the_variance():
    tensors = untrained(PUBLISHED["swift"], seed=0)
    block = "model.layers.3.blocks.0"
    assert tensors[f"{block}.mlp.linear2.weight"].std() == pytest.approx(1152**-0.5, rel=0.01)
    assert tensors[f"{block}.mlp.linear2.weight"].mean() == pytest.approx(0, abs=2e-4)
    assert (tensors[f"{block}.norm1.weight"] == 1).all()
    assert not tensors[f"{block}.norm1.bias"].any()


@pytest.mark.parametrize(
    ("change", "key"),
    [({"token_order": "natural"}, "token_order"), ({"seed": 1}, "weights"), ({"shift": 9}, "coordinates")],
)
def test_what_changes_the_embedding_changes_the_fingerprint(coordinates, change, key):
    settings = dict(change)
    other = small("old_13M", coordinates + settings.pop("shift", 0), **settings)
    base, window = small("old_13M", coordinates), noise_scan((1, 60, 12), 0)[:]
    assert [name for name, value in base.fingerprint.items() if other.fingerprint[name] != value] == [key]
    assert np.abs(base.encode(window) - other.encode(window)).max() > 0.01


@pytest.mark.parametrize("name", ["old_13M", "vitmae_111M", "vitmae_650M", "swift"])
def test_a_window_has_one_embedding_alone_in_a_batch_and_on_any_device(coordinates, name):
    encoder, on_cpu = small(name, coordinates), small(name, coordinates, device="cpu")
    windows = noise_scan((2, 5, 96, 96, 96) if name == "swift" else (2, 60, 12), 0)[:]
    before, threads = windows.copy(), torch.get_num_threads()
    batch = encoder.encode(windows)
    assert batch.shape == (2, encoder.width)
    assert np.abs(batch[0] - batch[1]).max() > 1e-3
    np.testing.assert_array_equal(encoder.encode(windows), batch)
    np.testing.assert_allclose(on_cpu.encode(windows[1:])[0], batch[1], atol=1e-5)
    assert encoder.fingerprint == on_cpu.fingerprint
    assert np.array_equal(windows, before)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("name", "frames", "spans"),
    [
        ("old_13M", 450, [(0, 200), (200, 400)]),
        ("old_13M", 200, [(0, 200)]),
        ("old_13M", 79, [(0, 60)]),
        ("vitmae_111M", 399, [(0, 200)]),
        ("vitmae_111M", 79, [(0, 79)]),
    ],
)
def test_windows_of_time_series(coordinates, name, frames, spans):
    scan = noise_scan((frames, 12), 0)
    windows = list(small(name, coordinates).windows(scan))
    np.testing.assert_array_equal(windows, [scan[:][start:stop] for start, stop in spans])


@pytest.mark.parametrize(
    ("name", "scan", "message"),
    [
        ("old_13M", np.ones((19, 12)), "19 frames.*at least 20"),
        ("old_13M", np.ones((12, 60)), r"\(12, 60\), not \(frames, 12\)"),
        ("vitmae_111M", np.full((60, 12), np.nan), "NaN"),
        ("swift", np.ones((60, 12)), "time series cannot feed it"),
        ("swift", noise_scan((19, *VOLUME_SHAPE), 0), "19 frames.*at least 20"),
        ("swift", np.broadcast_to(np.float32(0), (20, *VOLUME_SHAPE)), "empty or constant"),
        ("swift", np.broadcast_to(np.float32(0.1), (20, *VOLUME_SHAPE)), "empty or constant"),
        ("swift", np.broadcast_to(np.float32("nan"), (20, *VOLUME_SHAPE)), "NaN"),
    ],
)
def test_an_unusable_scan_gets_a_reason(coordinates, name, scan, message):
    ((_, reason),) = embed_scans(small(name, coordinates), [(0, scan)])
    with pytest.raises(InputError, match=message):
        raise reason


def test_volumes_are_read_a_window_at_a_time_and_scored_over_the_whole_scan(rng):
    values = np.zeros((45, *VOLUME_SHAPE), np.float32)
    brain = np.s_[1:, 40:50, :20, 40:50]
    values[brain] = 1e4 + rng.standard_normal((44, 10, 20, 10)) + np.arange(44).reshape(-1, 1, 1, 1) / 10
    # The least entry lies in the cropped margin of a frame that no window holds.
    values[44, 45, 2, 45] = 9990
    values.flags.writeable = False
    reads = []

    class Store:
        shape = values.shape

        def __len__(self):
            return len(values)

        def __getitem__(self, frames):
            reads.append(len(values[frames]))
            return values[frames]

    windows = iter(small("swift", None).windows(Store()))
    first = next(windows)
    assert sum(reads) == 45 + 20
    (second,) = windows
    assert max(reads) == 20
    inside = values[brain].astype(float)
    scores = (inside - inside.mean()) / inside.std(ddof=1)
    np.testing.assert_allclose(second[:, 43:53, :13, 43:53], scores[19:39, :, 7:], atol=2e-3)
    assert first[0].min() == first[0].max() == pytest.approx(scores.min(), rel=1e-3)


@pytest.mark.parametrize("coordinates", [None, np.ones((5, 4)), np.full((5, 3), np.nan)])
def test_brainlm_needs_coordinates(coordinates):
    with pytest.raises(InputError, match=r"shape \(regions, 3\)"):
        small("old_13M", coordinates)


def test_regions_must_fit_in_the_picture():
    with pytest.raises(InputError, match="room for 432 regions, not 1000"):
        small("vitmae_111M", np.ones((1000, 3)))


def test_an_absent_device_is_refused(coordinates):
    with pytest.raises(InputError, match=r"'cuda:99'.*auto, cpu"):
        small("old_13M", coordinates, device="cuda:99")


def test_torch_running_out_of_memory_is_a_memory_error(coordinates, monkeypatch):
    def full(*arguments):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", full)
    with pytest.raises(MemoryError):
        small("old_13M", coordinates).encode(np.ones((1, 20, 12), np.float32))
