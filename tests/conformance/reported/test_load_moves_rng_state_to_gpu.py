"""map_location also moves the saved CPU generator state to the GPU, and
set_rng_state rejects it.
"""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def check(restore, path):
    torch.save({"weight": torch.ones(2, device=DEVICE), "rng": torch.get_rng_state()}, path)
    expected = torch.rand(3).tolist()
    restore(torch.load(path, map_location=DEVICE)["rng"])
    assert torch.rand(3).tolist() == expected


@pytest.mark.fails_on_gpu(error=TypeError, match="RNG state must be a torch.ByteTensor")
def test_bug(tmp_path):
    check(torch.set_rng_state, tmp_path / "run.pt")


def test_fixed(tmp_path):
    check(lambda state: torch.set_rng_state(state.cpu()), tmp_path / "run.pt")
