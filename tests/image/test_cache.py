"""The cache, and writing files safely."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tritonrv
from tritonrv.image import cache, harness
from tritonrv.image.atomic import write_files
from tritonrv.image.tools import find_tools
from tritonrv.machine.board import load_board
from tritonrv.machine.files import data_folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONRV_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def python(code, *before, **options):
    return subprocess.run([*before, sys.executable, "-c", code], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data.replace(b"old", b"odd")]
)
def test_a_damaged_entry_is_made_again(folder, damage):
    assert cache.cached(("key",), lambda: "old") == cache.cached(("key",), lambda: "unused") == "old"
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached(("key",), lambda: "new") == cache.cached(("key",), lambda: "unused") == "new"


def test_eight_processes_share_it(folder):
    code = """if True:
        import os
        from tritonrv.image import cache
        for turn in range(200):
            key = turn % 10
            assert cache.cached((key,), lambda: bytes([key]) * 100_000) == bytes([key]) * 100_000
            for entry in list(cache.folder().rglob("[0-9a-f]" * 62))[: turn % 3]:
                entry.unlink(missing_ok=True)
    """
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(python, [code] * 8))
    assert [result.stderr for result in results] == [""] * 8
    assert not list(folder.rglob(".*"))


def test_it_keeps_to_its_size(folder, monkeypatch):
    monkeypatch.setattr(cache, "_SIZE_LIMIT", 0)
    for key in range(600):
        cache.cached((key,), bytes)
    assert len(entries(folder)) <= 256


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert cache.cached(("key",), lambda: 7) == 7


def test_an_edit_to_tritonrv_changes_the_key(tmp_path):
    shutil.copytree(Path(tritonrv.__file__).parent, tmp_path / "tritonrv", ignore=shutil.ignore_patterns("*.pyc"))
    code = "from tritonrv.image import cache; print(cache.sources_digest())"
    before = python(code, cwd=tmp_path, check=True).stdout
    with open(tmp_path / "tritonrv/compiler/pipeline.py", "a") as file:
        file.write("\n")
    assert python(code, cwd=tmp_path, check=True).stdout != before


def test_an_edit_to_a_template_is_not_served_stale(tmp_path, monkeypatch):
    shutil.copytree(data_folder("templates"), tmp_path / "templates")
    monkeypatch.setattr(harness, "data_folder", lambda name: tmp_path / name)
    before = harness.build_monitor(find_tools(), load_board("spike"), "htif")
    template = tmp_path / "templates/channels/htif.h.j2"
    template.write_text(template.read_text().replace("SYS_READ = 63", "SYS_READ = 62"))
    assert harness.build_monitor(find_tools(), load_board("spike"), "htif") != before


def test_a_full_disk_replaces_nothing(tmp_path):
    code = """if True:
        import os, pathlib, tritonrv
        from tritonrv.image import atomic, cache
        small, large = pathlib.Path("disk/small"), pathlib.Path("disk/large")
        atomic.write_files({small: b"good", large: b"good"})
        try:
            atomic.write_files({small: b"new", large: bytes(1 << 20)})
        except tritonrv.Error as error:
            print(error)
        print(small.read_text(), large.read_text(), sorted(os.listdir("disk")))
        print(len(cache.cached(("key",), lambda: bytes(1 << 20))), list(cache.folder().glob("*/*/*")))
    """
    (tmp_path / "disk").mkdir()
    tiny = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k none disk && exec "$@"', "sh"]
    if python("", *tiny, cwd=tmp_path).returncode:  # no namespaces here, so let writes fail at a limit instead
        tiny = ["prlimit", "--fsize=65536"]
    result = python(code, *tiny, cwd=tmp_path, env=os.environ | {"TRITONRV_CACHE_DIR": "disk/cache"})
    refusal, *rest = result.stdout.splitlines()
    assert refusal.startswith("can't write disk/large: ")
    assert rest == ["good good ['large', 'small']", "1048576 []"]


def test_a_folder_in_a_files_place_is_an_error(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(tritonrv.Error, match="taken: Is a directory"):
        write_files({tmp_path / "taken": b""})
    assert os.listdir(tmp_path) == ["taken"]
