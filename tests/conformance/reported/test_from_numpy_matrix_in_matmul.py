"""A resampling matrix computed in NumPy is multiplied with weights that were already moved."""

import numpy as np
import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def stretch_matrix(n):
    shrink = np.kron(np.eye(n), [[0.5, 0.5]])
    return torch.from_numpy(np.linalg.pinv(shrink)).float()


def stretch(kernel):
    return stretch_matrix(len(kernel)) @ kernel


def stretch_fixed(kernel):
    return stretch_matrix(len(kernel)).to(kernel) @ kernel


def check(resize):
    kernel = torch.tensor([[1.0], [3.0]], device=DEVICE)
    assert resize(kernel).flatten().tolist() == pytest.approx([1, 1, 3, 3], abs=1e-4)


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(stretch)


def test_fixed():
    check(stretch_fixed)
