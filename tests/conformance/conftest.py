"""What CUDA does. Every test here must pass unchanged on a real GPU and on the fake device.

`reported/` holds model-written reproductions of publicly reported GPU-only bugs. Each `test_bug`
passes on the CPU and fails on a GPU as its mark says; each `test_fixed` passes on both.
"""

import pytest
import torch

# Without a GPU only `reported/` runs, which shows that its bugs pass on the CPU.
collect_ignore_glob = [] if torch.cuda.is_available() else ["test_*.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "two_gpus: needs a second GPU")
    config.addinivalue_line("markers", "fails_on_gpu(error, match): the bug that a test shows")


def pytest_runtest_setup(item):
    if item.get_closest_marker("two_gpus") and torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    mark = pyfuncitem.get_closest_marker("fails_on_gpu")
    if mark is None or not torch.cuda.is_available():
        return (yield)
    with pytest.raises(mark.kwargs["error"], match=mark.kwargs.get("match")):
        yield
    return True


@pytest.fixture
def same_on_gpu():
    """Check that `compute(device)` gives the CPU's tensors on the GPU."""

    def check(compute, tolerance=2e-3):
        torch.manual_seed(0)
        expected = compute("cpu")
        torch.manual_seed(0)
        found = compute("cuda")
        assert all(tensor.is_cuda for tensor in torch.utils._pytree.tree_leaves(found))
        torch.testing.assert_close(
            found, expected, check_device=False, atol=tolerance, rtol=tolerance
        )

    return check
