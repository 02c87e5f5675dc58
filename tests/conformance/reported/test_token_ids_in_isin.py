"""A logits filter turns its token ids into a CPU tensor when it is built and later compares them
with GPU ids.
"""

import math

import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class BanTokens:
    def __init__(self, ids, device="cpu"):
        self.ids = torch.tensor(ids, device=device)

    def __call__(self, scores):
        vocabulary = torch.arange(scores.shape[-1], device=scores.device)
        return scores.masked_fill(torch.isin(vocabulary, self.ids), -math.inf)


def check(ban):
    scores = torch.tensor([[0.1, 0.9, 0.5, 0.8]], device=DEVICE)
    assert ban(scores).argmax(-1).tolist() == [2]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(BanTokens([1, 3]))


def test_fixed():
    check(BanTokens([1, 3], device=DEVICE))
