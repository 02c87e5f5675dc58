"""The torch releases on which the simulated device runs."""

import re

OLDEST = (2, 11)
NEWEST = (2, 14)


def unsupported_torch(version: str) -> str | None:
    """Why the simulated modes can't run on torch `version`, or None if they can.

    Patch releases, pre-releases and local builds (`2.13.0a0+git1234`) count as their release.
    """
    release = re.match(r"(\d+)\.(\d+)", version)
    if release and OLDEST <= (int(release[1]), int(release[2])) <= NEWEST:
        return None
    supported = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
    return f"the simulated modes need torch {supported}, and this is torch {version}"
