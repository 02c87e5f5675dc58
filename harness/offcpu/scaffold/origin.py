"""How another machine can install this very offcpu, which is on no package index."""

import base64
import hashlib
import importlib.metadata
import io
import json
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import offcpu

_WHEEL = "Wheel-Version: 1.0\nGenerator: offcpu init\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def public_requirement() -> str | None:
    """A requirement that pins the https URL that offcpu came from, if it came from one."""
    origin = json.loads(
        importlib.metadata.distribution("offcpu").read_text("direct_url.json") or "{}"
    )
    url = origin.get("url", "")
    if urlsplit(url).scheme != "https" or "@" in urlsplit(url).netloc:
        return None
    if checkout := origin.get("vcs_info"):
        url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f"offcpu @ {url}"


def repacked_wheel() -> tuple[str, bytes]:
    """The name and bytes of a wheel made from the installed files, which are all that is left."""
    distribution = importlib.metadata.distribution("offcpu")
    package = Path(offcpu.__file__).parent
    paths = [path for path in package.rglob("*") if "__pycache__" not in path.parts]
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted([*paths, package.with_suffix(".pth")])
        if path.is_file()
    }
    stem = f"offcpu-{distribution.version}"
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (distribution.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # with no date, the same files give the same bytes
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", archive.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
