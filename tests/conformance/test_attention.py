"""Fused attention and the transformer layers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


@pytest.mark.parametrize("mask", ["none", "causal", "bool", "learned"])
@pytest.mark.parametrize("width", [8, 5])
def test_values_and_gradients(same_on_gpu, mask, width):
    def compute(device):
        q, k, v = (torch.randn(2, 2, 8, width).to(device).requires_grad_() for _ in range(3))
        bias = torch.randn(8, 8).to(device).requires_grad_()
        given = {"bool": bias > -1, "learned": bias}.get(mask)
        output = F.scaled_dot_product_attention(q, k, v, given, is_causal=mask == "causal")
        wanted = [q, k, v, bias] if mask == "learned" else [q, k, v]
        return output, torch.autograd.grad(output.square().sum(), wanted)

    same_on_gpu(compute)


def test_grouped_queries(same_on_gpu):
    def compute(device):
        q, kv = torch.randn(1, 4, 8, 8).half().to(device), torch.randn(1, 2, 8, 8).half().to(device)
        return F.scaled_dot_product_attention(q, kv, kv, enable_gqa=True)

    same_on_gpu(compute, tolerance=1e-2)


def test_dropout_is_the_same_in_backward():
    q = torch.zeros(1, 1, 32, 8, device="cuda")
    v = torch.ones_like(q, requires_grad=True)
    output = F.scaled_dot_product_attention(q, q, v, dropout_p=0.5)
    output.sum().backward()
    assert output.unique().numel() > 1
    torch.testing.assert_close(v.grad.sum(), output.sum().detach(), atol=0.1, rtol=0)


def test_fused_kernels_have_no_second_derivative():
    q = torch.randn(1, 1, 4, 8, device="cuda", requires_grad=True)

    def curvature():
        output = F.scaled_dot_product_attention(q, q, q, dropout_p=0.1)
        (slope,) = torch.autograd.grad(output.sum(), q, create_graph=True)
        return torch.autograd.grad(slope.sum(), q)[0]

    with pytest.raises(
        RuntimeError, match=r"derivative for .*attention_backward.* not implemented"
    ):
        curvature()
    with sdpa_kernel(SDPBackend.MATH):
        assert curvature().shape == q.shape


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_flash_needs_half_precision():
    q = torch.randn(1, 1, 4, 8, device="cuda")
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert F.scaled_dot_product_attention(q.half(), q.half(), q.half()).shape == q.shape
        with pytest.raises(RuntimeError, match="No available kernel"):
            F.scaled_dot_product_attention(q, q, q)


def test_fused_kernels_keep_no_attention_matrix():
    q = torch.randn(1, 1, 1024, 8, device="cuda", requires_grad=True)
    before = torch.cuda.memory_allocated()
    output = F.scaled_dot_product_attention(q, q, q)
    assert output.nbytes <= torch.cuda.memory_allocated() - before < 1024 * 1024


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("training", [True, False])
def test_transformer_encoder(same_on_gpu, training):
    def compute(device):
        layer = nn.TransformerEncoderLayer(16, 2, 16, dropout=0.0, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 2).to(device).train(training)
        padding = torch.tensor([[False] * 4, [False, False, True, True]], device=device)
        with torch.set_grad_enabled(training):
            return encoder(torch.randn(2, 4, 16).to(device), src_key_padding_mask=padding)

    same_on_gpu(compute)
