import threading

import pytest

from guard_proxy.errors import ModelUnavailable
from guard_proxy.models.builtin.encoder import WEIGHTS, fetch
from guard_proxy.models.builtin.store import built


@pytest.fixture
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("GUARD_PROXY_CACHE", str(tmp_path / "cache"))
    return []


def part(builds, inputs="v1"):
    return built("part", inputs, lambda folder: builds.append((folder / "data").write_bytes(b"whole")))


def test_a_part_is_built_once_for_its_inputs(builds):
    assert part(builds) == part(builds) != part(builds, "v2")
    assert len(builds) == 2


@pytest.mark.parametrize("file, content", [("data", b"wh0le"), ("data", b""), ("manifest.json", b"\xff{")])
def test_a_corrupt_part_is_built_anew(builds, file, content):
    (part(builds) / file).write_bytes(content)
    assert (part(builds) / "data").read_bytes() == b"whole"
    assert len(builds) == 2


def test_a_half_written_part_is_never_used(builds):
    def fail(folder):
        (folder / "data").write_bytes(b"wh")
        raise OSError(28, "No space left on device")

    with pytest.raises(ModelUnavailable, match="No space left"):
        built("part", "v1", fail)
    assert (part(builds) / "data").read_bytes() == b"whole"


def test_first_starts_at_once_build_once(builds):
    threads = [threading.Thread(target=part, args=(builds,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(builds) == 1


def test_a_download_with_another_checksum_is_refused(tmp_path, monkeypatch):
    (tmp_path / WEIGHTS).write_bytes(b"other weights")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: str(tmp_path / WEIGHTS))
    with pytest.raises(ModelUnavailable, match="checksum"):
        fetch(WEIGHTS, None)


def test_a_folder_without_the_encoder_says_what_is_missing(tmp_path):
    with pytest.raises(ModelUnavailable, match=f"{tmp_path.name}.{WEIGHTS} is missing"):
        fetch(WEIGHTS, tmp_path)
