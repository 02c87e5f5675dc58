"""A helper written for arrays sends every crop through NumPy, including crops that are already GPU
tensors.
"""

import numpy as np
import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def crop(image, size):
    patch = np.asarray(image[:size, :size], dtype=np.float32)
    return torch.from_numpy(patch) / 2


def crop_fixed(image, size):
    return torch.as_tensor(image[:size, :size], dtype=torch.float32) / 2


def check(cut):
    image = torch.arange(9, dtype=torch.uint8, device=DEVICE).view(3, 3)
    assert cut(image, 2).tolist() == [[0, 0.5], [1.5, 2]]


@pytest.mark.fails_on_gpu(error=TypeError, match="can't convert cuda:0 device type tensor to numpy")
def test_bug():
    check(crop)


def test_fixed():
    check(crop_fixed)
