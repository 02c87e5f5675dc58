import torch

from tinytext.training import confusion_matrix, fit, load_words, save_words


def test_fit_lowers_the_loss(model, tokens, labels):
    losses = fit(model, tokens, labels, steps=20)
    assert losses[-1] < losses[0] / 2


def test_confusion_matrix(device, labels):
    predicted = torch.tensor([0, 0, 1], device=device)
    assert confusion_matrix(predicted, labels, classes=2).tolist() == [[1, 0], [1, 1]]


def test_save_and_load(model, tokens, tmp_path):
    before = model(tokens)
    save_words(model, tmp_path / "words.pt")
    load_words(model, tmp_path / "words.pt")
    torch.testing.assert_close(model(tokens), before)
