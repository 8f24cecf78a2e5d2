"""The cache folder of built model parts: each is built once, appears whole, and is checked before use."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import xxhash
from platformdirs import user_cache_path

from guard_proxy.errors import ModelUnavailable

_LAYOUT = 2
_MANIFEST = "manifest.json"


def built(name: str, inputs: str, build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for these inputs. A missing, half-written or corrupt one is built anew."""
    root = Path(os.environ.get("GUARD_PROXY_CACHE") or user_cache_path("guard-proxy"))
    folder = root / f"{name}-{xxhash.xxh3_64_hexdigest(f'{_LAYOUT} {inputs}'.encode())}"
    if _is_whole(folder):
        return folder

    from filelock import FileLock

    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):
                print(f"guard-proxy: preparing the model's {name} in {root} (only once)", file=sys.stderr)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                (folder / _MANIFEST).write_text(_manifest(folder))
    except OSError as error:
        raise ModelUnavailable(f"cannot build the model in {root}: {error}. GUARD_PROXY_CACHE moves it") from error
    return folder


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as stream:
        while block := stream.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def _manifest(folder: Path) -> str:
    return json.dumps({path.name: checksum(path) for path in sorted(folder.iterdir()) if path.name != _MANIFEST})


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / _MANIFEST).read_bytes() == _manifest(folder).encode()
    except OSError:
        return False
