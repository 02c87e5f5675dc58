"""Fixtures with names that a suite may have taken for its own."""

import importlib
from types import ModuleType
from typing import Any

import pytest

from offcpu.plugin.context import CONTEXT


def _mode(config: pytest.Config) -> str | None:
    context = config.stash.get(CONTEXT, None)
    return context.mode if context else None


@pytest.fixture(scope="session")
def device_mode(pytestconfig: pytest.Config) -> str | None:
    """The value of --device-mode: "cpu", "meta", "fake" or "cuda", or None without it."""
    return _mode(pytestconfig)


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> Any:
    """The mode's torch.device. Without --device-mode, the GPU if there is one."""
    torch = importlib.import_module("torch")
    mode = _mode(pytestconfig)
    on_gpu = mode != "cpu" if mode else torch.cuda.is_available()
    return torch.device("cuda", 0) if on_gpu else torch.device("cpu")


def offer(session: pytest.Session) -> None:
    """Add the fixtures that no other plugin has. One in a conftest.py or test file overrides."""
    everywhere: Any = session if pytest.version_tuple >= (8, 1) else session.nodeid
    plugin = ModuleType("offcpu-fixtures")
    for name, fixture in (("device_mode", device_mode), ("device", device)):
        if not session._fixturemanager.getfixturedefs(name, everywhere):
            setattr(plugin, name, fixture)
    session.config.pluginmanager.register(plugin)
