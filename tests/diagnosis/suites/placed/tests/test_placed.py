import library
import torch


def test_placed():
    x = torch.ones(4)
    x.numpy()
    library.Net()(x * 2).numpy()


def test_named():
    library.Net()(torch.ones(4, device="cuda"))
