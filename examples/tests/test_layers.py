import torch

from tinytext.layers import AttentionPool, BalancedLoss, LearnedPositions, SinusoidalPositions


def test_sinusoidal_positions(device):
    vectors = torch.zeros(2, 5, 8, device=device)
    assert SinusoidalPositions(8).to(device)(vectors).shape == vectors.shape


def test_learned_positions(device):
    vectors = torch.zeros(2, 5, 8, device=device)
    assert LearnedPositions(8).to(device)(vectors).shape == vectors.shape


def test_pooling_ignores_padding(device):
    vectors = torch.randn(1, 3, 8, device=device)
    padding = torch.tensor([[False, True, True]], device=device)
    torch.testing.assert_close(AttentionPool(8).to(device)(vectors, padding), vectors[:, 0])


def test_balanced_loss(device, labels):
    loss = BalancedLoss([90, 10]).to(device)(torch.zeros(3, 2, device=device), labels)
    torch.testing.assert_close(loss, torch.tensor(2.0, device=device).log())
