"""How results lie in memory, where that isn't as on the CPU."""

import pytest
import torch
import torch.nn.functional as F


def images(*shape, dtype=torch.float32):
    order = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    return torch.ones(shape, dtype=dtype, device="cuda").contiguous(memory_format=order)


def test_svd_gives_u_by_columns_and_vh_by_rows():
    u, _, vh = torch.linalg.svd(torch.randn(3, 3, device="cuda"))
    assert (u.stride(), vh.stride()) == ((1, 3), (3, 1))
    assert vh.view(-1).shape == (9,)


def test_the_older_svd_gives_a_v_that_cant_be_viewed_flat():
    v = torch.svd(torch.randn(3, 3, device="cuda")).V
    with pytest.raises(RuntimeError, match="view size is not compatible"):
        v.view(-1)


def test_eigenvectors_lie_by_rows():
    assert torch.linalg.eig(torch.randn(5, 5, device="cuda")).eigenvectors.stride() == (5, 1)


def test_nonzero_static_lies_by_columns():
    assert torch.nonzero_static(torch.ones(5, 5, device="cuda"), size=10).stride() == (1, 10)


@pytest.mark.parametrize(
    "compute",
    [
        pytest.param(lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), id="reflect"),
        pytest.param(lambda x: F.pad(x, (1, 1, 1, 1), "replicate"), id="replicate"),
        pytest.param(lambda x: F.channel_shuffle(x, 2), id="shuffle"),
        pytest.param(lambda x: F.max_unpool2d(x, torch.zeros_like(x).long(), 2), id="unpool"),
    ],
)
def test_some_operators_drop_channels_last(compute):
    assert compute(images(2, 4, 5, 5)).is_contiguous()


def test_a_transposed_3d_convolution_keeps_channels_last():
    result = F.conv_transpose3d(images(1, 3, 4, 4, 4), images(3, 3, 3, 3, 3))
    assert result.stride()[1:] == (1, 108, 18, 3)


def test_a_convolution_that_cudnn_declines_drops_channels_last():
    data, weight = images(2, 2, 4, 4, 4), images(2, 2, 4, 5, 6)
    result = F.conv_transpose3d(data, weight, stride=(3, 2, 1), output_padding=1, dilation=4)
    assert result.is_contiguous()


def test_a_convolution_in_float64_drops_channels_last():
    data, weight = images(2, 3, 4, 4, dtype=torch.float64), images(3, 3, 3, 3, dtype=torch.float64)
    assert F.conv2d(data, weight).is_contiguous()
