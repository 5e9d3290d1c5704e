"""What is fetched or built once and kept between runs."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

CACHE_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = CACHE_HOME / "vgpu-extender" / "nodes"

_VERSIONS_KEPT = 3


def cached(name: str, version: str, make: Callable[[Path], None]) -> Path:
    """Return the folder of one version of a thing. If there is none, `make` fills an empty one first."""
    folder = CACHE / name / version
    if not folder.exists():
        print(f"Preparing {name} in {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Renamed when it is complete, so that an interrupted run leaves nothing that looks usable.
        draft = Path(tempfile.mkdtemp(dir=folder.parent, prefix="draft-"))
        try:
            make(draft)
            draft.chmod(0o755)
            if not folder.exists():  # Another run may have been faster.
                draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    folder.touch()
    by_last_use = sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)
    for unused in by_last_use[:-_VERSIONS_KEPT]:
        shutil.rmtree(unused)
    return folder
