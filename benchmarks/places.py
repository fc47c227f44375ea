"""Where the repository, the peers and the prepared files are."""

import functools
import hashlib
import importlib.metadata
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
CACHE = HERE / ".cache"
PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"


def use_test_code() -> None:
    """Makes the tests' `models` and `driving` importable."""
    if str(ROOT / "tests") not in sys.path:
        sys.path.append(str(ROOT / "tests"))


def peer_packages() -> Path:
    return next(PEERS_PYTHON.parents[1].glob("lib/python*/site-packages"))


@functools.cache
def peer_versions() -> dict[str, str]:
    found = importlib.metadata.distributions(path=[str(peer_packages())])
    return {package.name.replace("_", "-"): package.version for package in found}


def cached(name: str) -> Path:
    """A place for a file that holds until a package, a model or a peer's script changes."""
    return _cache_folder() / name


@functools.cache
def _cache_folder() -> Path:
    sources = [ROOT / "tests" / "models.py", HERE / "workloads.py", *HERE.glob("peers/*.py")]
    state = [sorted(peer_versions().items()), [path.read_text() for path in sorted(sources)]]
    folder = CACHE / hashlib.sha256(repr(state).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    return folder
