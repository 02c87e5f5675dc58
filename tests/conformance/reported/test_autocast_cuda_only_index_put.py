"""autocast("cuda") does nothing without a GPU; with one, a half-precision result is written by
mask into a float32 batch.
"""

import pytest
import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def blur(rows):
    return F.conv1d(rows, rows.new_full((1, 1, 2), 0.5), padding=1)[..., 1:]


def blur_some(batch, chosen):
    out = batch.clone()
    out[chosen] = blur(batch[chosen])
    return out


def blur_some_fixed(batch, chosen):
    out = batch.clone()
    out[chosen] = blur(batch[chosen]).to(out.dtype)
    return out


def check(augment):
    batch = torch.tensor([[[2.0, 4.0]], [[6.0, 8.0]]], device=DEVICE)
    with torch.autocast("cuda", dtype=torch.float16):
        out = augment(batch, torch.tensor([True, False], device=DEVICE))
    assert out.flatten().tolist() == pytest.approx([3, 2, 6, 8], abs=1e-2)


@pytest.mark.fails_on_gpu(
    error=RuntimeError, match="Index put requires the source and destination dtypes match"
)
def test_bug():
    check(blur_some)


def test_fixed():
    check(blur_some_fixed)
