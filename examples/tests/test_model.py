import pytest
import torch


def test_forward(model, tokens):
    assert model(tokens).shape == (3, 2)


def test_every_parameter_gets_a_gradient(model, tokens):
    model(tokens).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_mixed_precision(model, tokens):
    with torch.autocast("cuda"):
        assert model(tokens).dtype == torch.float16


def test_bag_of_words(model, tokens):
    torch.testing.assert_close(model.bag_of_words(tokens)[1], model.words.weight[4:6].mean(dim=0))


def test_bag_of_words_of_an_empty_text(model, tokens):
    tokens[1] = 0
    assert not model.bag_of_words(tokens)[1].any()
