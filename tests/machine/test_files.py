"""Targets, boards and toolchains as files, built in or the user's own."""

import re

import pytest
from runtime.samples import edited

import tritonrv
from tritonrv.machine import files, load_target
from tritonrv.machine.board import load_board
from tritonrv.machine.caches import Cache, Caches
from tritonrv.machine.costs import load_costs
from tritonrv.machine.toolchain import load_toolchain

LOADERS = {"target": load_target, "board": load_board, "toolchain": load_toolchain, "cost table": load_costs}


@pytest.mark.parametrize("kind", LOADERS)
def test_every_built_in_file_loads(kind):
    assert len([LOADERS[kind](name) for name in files.built_in(kind)]) >= 3


def test_the_isa_string_holds_the_least_vlen():
    assert load_target("rv64gcv", 512).isa == "rv64gcv_zvl128b"
    assert re.fullmatch(r"rv64gc_zve64f_zba_\w+_zvl4096b", load_target("c908x", 4096).isa)


def test_an_extension_goes_with_those_that_need_it():
    target = load_target("c908x").without({"zvfbfmin"})
    assert not target.has("zvfbfwma") and target.has("zfbfmin") and target.has("zvfhmin")


@pytest.mark.parametrize(("keys", "caches", "assumed"), [
    ("", load_target("a100").caches, ("sizes", "ways", "line size")),
    ("caches.l1 = { size = 49152, ways = 12 }", Caches(l1=Cache(49152, 12)), ("L2 size", "L2 ways", "line size")),
    ("caches.line_bytes = 32", Caches(line_bytes=32), ("sizes", "ways")),
])  # fmt: skip
def test_what_a_target_leaves_out_of_its_caches_is_assumed(tmp_path, keys, caches, assumed):
    path = tmp_path / "core.toml"
    path.write_text(f'version = 1\nextensions = ["v"]\nvlen = 128\n{keys}')
    assert (load_target(path).caches, load_target(path).caches.assumed) == (caches, assumed)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "我的 板" / "xiaohui.toml"
    path.parent.mkdir()
    text = "# 小辉开发板\n" + files.locate("board", "xiaohui").read_text()
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_board(path) == load_board(str(path)) == load_board("xiaohui")


@pytest.mark.parametrize(("kind", "name", "old", "new", "message"), [
    ("target", "c908x", "exact_vlen", "exact_vlne", "`exact_vlne` is not a known key. Did you mean `exact_vlen`?"),
    ("target", "c908x", "\nvlen = 1024", "", "`vlen` is missing"),
    ("target", "c908x", "vlen = 1024", 'vlen = "1024"', "`vlen` must be an integer, not '1024'"),
    ("target", "c908x", "vlen = 1024", "vlen = 1000", "`vlen` is 1000, but must be one of 128,"),
    ("target", "c908x", "vlen = 1024", "vlen = ", "is not valid TOML"),
    ("target", "c908x", '"v", ', "", 'must hold "v"'),
    ("target", "c908x", '"zba"', '"zba -O0"', "`extensions` holds 'zba -o0'"),
    ("target", "c908x", "version = 1", "version = 2", "`version` is 2, but this tritonrv reads version 1"),
    ("target", "c908x", '"a100"', '"mine.toml"', "mine.toml does not exist"),
    ("target", "c908x", "l1.size", "l3.size", "`caches.l3` is not a known key"),
    ("target", "c908x", "32_768", '"32K"', "`caches.l1.size` must be an integer, not '32K'"),
    ("target", "c908x", "32_768", "32", "`caches.l1.size` must be a number of bytes from 1024 to"),
    ("target", "c908x", "32_768", "49_152", "`caches.l1.size` is 49152, which with 4 ways of 64-byte lines is not"),
    ("target", "c908x", "1_048_576", "16_384", "`caches.l2.size` is 16384, but must be at least that of L1"),
    ("target", "c908x", "l1.size = 32_768", "l1.ways = 0", "`caches.l1.ways` must be from 1 to 64, not 0"),
    ("target", "c908x", "l1.size = 32_768", "line_bytes = 48", "`caches.line_bytes` must be a power of two"),
    ("board", "xiaohui", "register_shift", "shift", "`console.shift` is not a known key"),
    ("board", "xiaohui", "start = 0x5000_0000", "start = 0x5000_0010", "`ram.start` must be a multiple of 4096"),
    ("board", "xiaohui", "number = 0x7c2, ", "", "`csrs.mcor.number` is missing"),
    ("board", "xiaohui", "0x1803_0018", "0x1803_0019", "`release.vectors` holds 0x18030019, but each item must be"),
    ("board", "xiaohui", "start = 0x5000_0000", "start = 0x1_0000_0000", "`release` takes reset vectors of 32 bits"),
    ("toolchain", "zcc", '["-fno-lto"]', "[1]", "`flags` holds 1, but each item must be a string"),
    ("toolchain", "zcc", '["zcc"]', "[]", "`compiler` must name a command"),
    ("cost table", "a100", '"mul" = 3.0', '"mul" = -3.0', "`scalar.mul` must be a number of cycles"),
])  # fmt: skip
def test_a_mistake_in_a_file_is_named(tmp_path, kind, name, old, new, message):
    with pytest.raises(tritonrv.Error, match=re.escape(message)) as error:
        LOADERS[kind](edited(tmp_path, kind, name, old, new))
    assert str(tmp_path) in str(error.value)


def test_a_misspelt_name_gets_the_right_one():
    with pytest.raises(tritonrv.Error, match=r"no board `vrit`\. Did you mean `virt`"):
        load_board("vrit")


@pytest.mark.parametrize("kind", LOADERS)
def test_a_built_in_name_may_have_any_letter_case(kind):
    for name in files.built_in(kind):
        assert files.locate(kind, name.upper()) == files.locate(kind, name.title()) == files.locate(kind, name)


def test_settings_in_capitals(monkeypatch):
    monkeypatch.setenv("TRITONRV_RUNNER", "Spike")
    with tritonrv.device(target="C908X", board="SPIKE", toolchain="Bundled") as device:
        settings = device.settings
    names = settings.target.name, settings.board.name, settings.tools.toolchain.name, settings.runner.name
    assert names == ("c908x", "spike", "bundled", "spike")
    with pytest.raises(tritonrv.Error, match=r"no target `RV64GVC`\. Did you mean `rv64gcv`"):
        load_target("RV64GVC")


def test_a_file_named_like_a_built_in_one_in_capitals_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "C908X").touch()
    assert files.locate("target", "C908X") == tmp_path / "C908X"
