"""Sequence lengths computed from a GPU batch are passed to pack_padded_sequence."""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def batch():
    tokens = torch.tensor([[1, 2, 3], [4, 0, 0]], device=DEVICE)
    return tokens.float().unsqueeze(-1), tokens.ne(0).sum(1)


def check(features, lengths):
    packed = nn.utils.rnn.pack_padded_sequence(features, lengths, batch_first=True)
    assert packed.data.flatten().tolist() == [1, 4, 2, 3]
    assert packed.batch_sizes.tolist() == [2, 1, 1]


@pytest.mark.fails_on_gpu(
    error=RuntimeError, match="'lengths' argument should be a 1D CPU int64 tensor"
)
def test_bug():
    check(*batch())


def test_fixed():
    features, lengths = batch()
    check(features, lengths.cpu())
