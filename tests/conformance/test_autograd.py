"""Gradients, hooks and optimizers."""

import pytest
import torch
from torch import nn


def test_grad_flows_back_through_to():
    x = torch.ones(2, requires_grad=True)
    (x.to("cuda:0") * 3).sum().backward()
    assert x.grad.device.type == "cpu" and x.grad.tolist() == [3, 3]


def test_grad_of_cpu_scalar_operand():
    s = torch.tensor(2.0, requires_grad=True)
    (torch.ones(3, device="cuda:0") * s).sum().backward()
    assert s.grad.device.type == "cpu" and s.grad.item() == 3


def test_function_returns_cpu_grad():
    class Leak(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g.cpu())

    with pytest.raises(RuntimeError, match="expected device"):
        Leak.apply(torch.ones(2, device="cuda:0", requires_grad=True)).sum().backward()


def test_function_returns_cpu_scalar_grad():
    class Leak(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g.cpu())

    x = torch.ones((), device="cuda:0", requires_grad=True)
    Leak.apply(x).backward()
    assert x.grad.device.type == "cuda"


def test_backward_cpu_gradient():
    with pytest.raises(RuntimeError, match="expected device"):
        (torch.ones(2, device="cuda:0", requires_grad=True) * 2).backward(torch.ones(2))


def test_hook_moves_grad():
    x = torch.ones(2, device="cuda:0", requires_grad=True)
    x.register_hook(lambda g: g.cpu())
    with pytest.raises(RuntimeError, match="has changed the type of value"):
        x.sum().backward()


def test_adam_built_before_move():
    m = nn.Linear(2, 1)
    opt = torch.optim.Adam(m.parameters())
    m.to("cuda:0")
    m(torch.ones(2, device="cuda:0")).backward()
    opt.step()
    s = opt.state[m.weight]
    assert s["exp_avg"].device.type == "cuda" and s["step"].device.type == "cpu"


def test_adam_stepped_before_move():
    m = nn.Linear(2, 1)
    opt = torch.optim.Adam(m.parameters())
    m(torch.ones(2)).backward()
    opt.step()
    m.to("cuda:0")
    with pytest.raises(RuntimeError, match="same device"):
        opt.step()


def test_adam_capturable():
    p = torch.ones(2, device="cuda:0", requires_grad=True)
    opt = torch.optim.Adam([p], capturable=True)
    p.sum().backward()
    opt.step()
    assert opt.state[p]["step"].device.type == "cuda"


def test_adam_fused():
    p = torch.ones(2, device="cuda:0", requires_grad=True)
    opt = torch.optim.Adam([p], fused=True)
    p.sum().backward()
    opt.step()
    assert opt.state[p]["step"].device.type == "cuda" and p[0].item() < 1


def test_clip_grads_on_two_devices():
    ps = [torch.ones(2, device="cuda:0", requires_grad=True), torch.ones(2, requires_grad=True)]
    for p in ps:
        p.sum().backward()
    assert nn.utils.clip_grad_norm_(ps, 1.0).device.type == "cuda"


@pytest.mark.parametrize(
    "attach",
    [
        lambda x, y, hook: x.register_hook(hook),
        lambda x, y, hook: x.register_post_accumulate_grad_hook(hook),
        lambda x, y, hook: y.grad_fn.register_hook(hook),
        lambda x, y, hook: y.grad_fn.register_prehook(hook),
    ],
)
def test_error_in_a_hook_reaches_the_caller(attach):
    x = torch.ones(2, device="cuda", requires_grad=True)
    y = x * 2
    attach(x, y, lambda *args: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        y.sum().backward()


@pytest.mark.parametrize("how", [{}, {"foreach": False}, {"fused": True}])
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW])
def test_optimizers(same_on_gpu, kind, how):
    def compute(device):
        model = nn.Sequential(nn.Conv1d(2, 2, 2, bias=False), nn.BatchNorm1d(2)).to(device)
        optimizer = kind(model.parameters(), lr=0.1, **how)
        for _ in range(2):
            optimizer.zero_grad()
            (model(torch.randn(3, 2, 4).to(device)) - 1).abs().sum().backward()
            optimizer.step()
        return model.state_dict()

    same_on_gpu(compute, tolerance=1e-2)
