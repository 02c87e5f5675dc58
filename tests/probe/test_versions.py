import pytest

from offcpu.probe import unsupported_torch


@pytest.mark.parametrize("version", ["2.11.0", "2.13.0+cpu", "2.14.1+cu130", "2.12.0a0+git12ab"])
def test_supported(version):
    assert unsupported_torch(version) is None


@pytest.mark.parametrize("version", ["2.10.9", "2.2.0", "2.110.0", "2.15.0.dev1", "3.12.0", "x"])
def test_unsupported_names_both_versions(version):
    reason = unsupported_torch(version)
    assert "2.11 to 2.14" in reason
    assert reason.endswith(version)
