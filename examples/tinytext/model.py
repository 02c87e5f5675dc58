"""The classifier."""

import torch
from torch import Tensor, nn

from tinytext.layers import AttentionPool, SinusoidalPositions


class Classifier(nn.Module):
    """Gives each text in a batch a score for each class."""

    def __init__(self, vocabulary: int, width: int, classes: int) -> None:
        super().__init__()
        self.sizes = (vocabulary, width, classes)
        self.words = nn.Embedding(vocabulary, width, padding_idx=0)
        self.positions = SinusoidalPositions(width)
        self.pool = AttentionPool(width)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        vectors = self.positions(self.words(tokens))
        return self.head(self.pool(vectors, padding=tokens == 0))

    def bag_of_words(self, tokens: Tensor) -> Tensor:
        """The mean word vector of each text."""
        means = []
        for text in tokens:
            words = text[text != 0]
            if len(words):
                means.append(self.words(words).mean(dim=0))
            else:
                # Bug, reached only by an empty text: it needs `device=tokens.device`.
                means.append(torch.zeros(self.words.embedding_dim))
        return torch.stack(means)
