import unittest

import pytest
import shapes
import torch


def test_three(x):
    shapes.three_strays(x)


def test_five_times(x):
    stray = torch.ones(4)  # five-times
    for _ in range(3):
        x = x + stray
    torch.maximum(x * stray, stray[None])


def test_two_in_one_call(x):
    left = torch.ones(4)  # left
    right = torch.ones(4)  # right
    torch.cat([left, x, right])


def test_in_place(x):
    shapes.accumulate(x)


def test_raises(x):
    with pytest.raises(RuntimeError, match="same device"):
        shapes.three_strays(x)
    x + torch.ones(4)  # between-raises
    pytest.raises(RuntimeError, shapes.three_strays, x)  # noqa: RUF061
    x + torch.ones(4)  # after-raises


def test_only_raises(x):
    with pytest.raises(RuntimeError, match="same device"):
        shapes.three_strays(x)


def test_fallback(x):
    shapes.with_fallback(x)


def test_wrapped(x):
    shapes.wrapping(x)


def test_other_kinds(x):
    x.numpy()  # numpy
    torch.histogram(x, 2).hist + x[:2]  # histogram
    torch.randn(4, device="cuda", generator=torch.Generator())  # generator
    torch.nn.utils.rnn.pack_padded_sequence(x.view(1, 4, 1), x.long())  # lengths
    x + torch.ones(4)  # after-others


class Case(unittest.TestCase):
    def setUp(self):
        self.x = torch.ones(4, device="cuda")

    def test_unittest(self):
        with self.assertRaises(RuntimeError):
            self.x + torch.ones(4)
        shapes.three_strays(self.x)

    def test_subtests(self):
        for n in range(2):
            with self.subTest(n=n):
                shapes.three_strays(self.x)
        with self.subTest("values"):
            self.assertEqual(self.x.numel(), 5)  # subtest-values
