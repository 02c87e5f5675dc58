import torch

ONES = torch.ones(4)  # at-import
TWOS = ONES.cuda() + ONES
