import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bank = torch.ones(4)  # bank

    def forward(self, x):
        x = x.exp() * self.bank
        return x + torch.arange(4)  # positions
