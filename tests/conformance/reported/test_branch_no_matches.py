"""Only the early return for a class with no detections builds its flags on the CPU."""

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def hits(scores, labels, wanted, n_truths):
    mine = scores[labels == wanted]
    if mine.numel() == 0:
        return torch.zeros(n_truths, dtype=torch.bool)
    return mine > 0.5


def hits_fixed(scores, labels, wanted, n_truths):
    mine = scores[labels == wanted]
    if mine.numel() == 0:
        return torch.zeros(n_truths, dtype=torch.bool, device=scores.device)
    return mine > 0.5


def check(match):
    scores = torch.tensor([0.9, 0.2, 0.7], device=DEVICE)
    labels = torch.tensor([0, 0, 2], device=DEVICE)
    flags = torch.cat([match(scores, labels, c, n_truths=2) for c in range(3)])
    assert flags.tolist() == [True, False, False, False, True]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(hits)


def test_fixed():
    check(hits_fixed)
