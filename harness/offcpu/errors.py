"""The errors that offcpu raises on purpose."""


class UsageError(Exception):
    """Bad usage or unreadable input. Commands print the message and exit with status 2."""


class UnsupportedTorch(UsageError):
    """The simulated device can't be brought up on this torch; the message says why."""


class NeedsValues(RuntimeError):
    """Meta mode was asked for data that it doesn't have."""


class NeedsRealGPU(RuntimeError):
    """The simulated device was asked for something that only a real GPU can do."""
