"""A second name is bound to the prompt before the prompt is moved, and is later joined with
generated tokens.
"""

import pytest
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def generate(table, tokens):
    prompt = tokens
    tokens = tokens.to(table.weight.device)
    return torch.cat([prompt, table(tokens[-1:]).argmax(-1)])


def generate_fixed(table, tokens):
    prompt = tokens = tokens.to(table.weight.device)
    return torch.cat([prompt, table(tokens[-1:]).argmax(-1)])


def check(run):
    successor = nn.Embedding.from_pretrained(torch.eye(4).roll(1, dims=1)).to(DEVICE)
    assert run(successor, torch.tensor([0, 1])).tolist() == [0, 1, 2]


@pytest.mark.fails_on_gpu(error=RuntimeError, match="same device")
def test_bug():
    check(generate)


def test_fixed():
    check(generate_fixed)
