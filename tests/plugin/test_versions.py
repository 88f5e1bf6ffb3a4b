"""Releases of Triton and torch that we don't support, and patches whose targets have gone."""

import os
import re
import subprocess
import sys
import tomllib
import types
from contextlib import ExitStack
from importlib import metadata
from pathlib import Path

import pytest
import triton
import triton.testing
from packaging.requirements import Requirement

import tritonrv
from tritonrv import versions
from tritonrv.plugin.patching import add, replace

ROOT = Path(__file__).parents[2]
MESSAGE = r"tritonrv needs triton 3\.8 or 3\.9, but 4\.0\.0 is installed\. To mend that, run: .*pip install .*triton=="

# It gives the back ends' base classes a method that ours lack, as a new release may.
NEW_ABSTRACT_METHOD = """
for base in (BaseBackend, DriverBase):
    base.invented_later = __import__("abc").abstractmethod(lambda self: None)
    base.__abstractmethods__ |= {"invented_later"}
backends = {"riscv": Backend(*(
    _find_concrete_subclasses(importlib.import_module(f"tritonrv.plugin.{name}"), base)
    for name, base in (("compiler", BaseBackend), ("driver", DriverBase))
))}
"""


def overlay(original, folder, file, edit):
    """Make `folder` look like the folder `original`, but for one edited file."""
    folder.mkdir(exist_ok=True)
    for entry in original.iterdir():
        if entry.name not in (file, "__pycache__") and not (folder / entry.name).exists():
            (folder / entry.name).symlink_to(entry)
    text = (original / file).read_text()
    assert edit(text) != text
    (folder / file).write_text(edit(text))


@pytest.fixture(scope="module")
def with_future_triton(tmp_path_factory):
    """Runs Python with a Triton that is this one, but for its version and what it asks of a back end."""
    folder, real = tmp_path_factory.mktemp("future"), Path(triton.__file__).parent
    (folder / "triton").mkdir()
    discovery = re.compile(r"^backends\b.*= _discover_backends\(\)$", re.MULTILINE)
    overlay(
        real / "backends",
        folder / "triton/backends",
        "__init__.py",
        lambda text: discovery.sub(NEW_ABSTRACT_METHOD, text),
    )
    overlay(real, folder / "triton", "__init__.py", lambda text: text.replace(triton.__version__, "4.0.0"))

    def python(*arguments, **variables):
        path = os.pathsep.join([str(folder), str(ROOT)])
        environment = {name: value for name, value in os.environ.items() if name != "TRITON_DEFAULT_BACKEND"}
        environment |= {"PYTHONPATH": path, **variables}
        return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)

    return python


@pytest.mark.parametrize("first", ["triton", "tritonrv.plugin"])
def test_an_unsupported_triton_is_imported_as_if_we_were_not_there(with_future_triton, first):
    done = with_future_triton(
        "-c", f"import {first}, triton; print(triton.__version__)", TRITON_DEFAULT_BACKEND="riscv"
    )
    assert (done.stdout, done.stderr) == ("4.0.0\n", "")


@pytest.mark.parametrize("use", [
    "import tritonrv; tritonrv.device().__enter__()",
    "import triton, tritonrv.adapters",
    "import tritonrv.plugin.language.libdevice",
    "import triton; triton.runtime.driver.active.get_current_target()",
])  # fmt: skip
def test_using_an_unsupported_triton_says_how_to_mend_it(with_future_triton, use):
    done = with_future_triton("-c", use, TRITON_DEFAULT_BACKEND="riscv")
    assert re.match(f"tritonrv.errors.Error: {MESSAGE}", done.stderr.splitlines()[-1])


@pytest.mark.parametrize("command", [["doctor"], ["run", ROOT / "examples/add.py"]])
def test_a_command_has_one_line_for_an_unsupported_triton(with_future_triton, command):
    done = with_future_triton("-m", "tritonrv", *command)
    assert done.returncode == 1 and re.fullmatch(f"error: {MESSAGE}.*\n", done.stderr)


def test_the_back_end_refuses_an_unsupported_torch_before_it_imports_inductor(tmp_path):
    (tmp_path / "torch.py").write_text('__version__ = "2.9.1+cpu"')
    command = [sys.executable, "-c", "import sys; sys.path.insert(0, sys.argv[1]); import tritonrv.adapters.inductor"]
    last = subprocess.run([*command, tmp_path], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "needs torch 2.13 or 2.14, but 2.9.1+cpu is installed" in last and "'torch==2.14.*' 'triton==3.8.*'" in last


def test_a_command_has_one_line_for_a_script_that_imports_an_unsupported_torch(tmp_path):
    (tmp_path / "torch.py").write_text('__version__ = "2.15.0"')
    (tmp_path / "script.py").write_text("import torch")
    command = [sys.executable, "-m", "tritonrv", "run", tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch(r"error: tritonrv needs torch 2\.13 or 2\.14, but 2\.15\.0 .*pip install .*\n", done.stderr)


@pytest.mark.parametrize(("torch_requires", "ending"), [
    (["filelock"], " 'triton==3.9.*'"),
    (['triton==3.7.1; platform_system == "Linux"'], " 'torch==2.14.*' 'triton==3.8.*'"),
])  # fmt: skip
def test_the_mending_command_also_moves_a_torch_that_pins_its_triton(monkeypatch, torch_requires, ending):
    monkeypatch.setattr(metadata, "requires", lambda _: torch_requires)
    assert versions.problem_with("triton", "3.7.1").endswith(ending)


@pytest.mark.parametrize("package", versions.SUPPORTED)
def test_pip_installs_just_the_releases_that_we_accept(package):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["torch"])
    (allowed,) = [requirement.specifier for requirement in requirements if requirement.name == package]
    for version in (f"{major}.{minor}.1+local" for major in (2, 3, 4) for minor in range(20)):
        assert (version in allowed) == (versions.problem_with(package, version) is None)


def test_only_add_may_set_what_the_owner_lacks():
    module = types.ModuleType("library.part")
    with ExitStack() as undo:
        with pytest.raises(tritonrv.Error, match=r"has to patch `library\.part\.renamed`"):
            replace(undo, module, "renamed", 1)
        add(undo, module, "new", 1)
        replace(undo, module, "new", 2)
        assert module.new == 2
    assert not hasattr(module, "new")


def test_a_device_is_refused_if_triton_has_lost_what_we_patch(monkeypatch):
    run = triton.JITFunction.run
    monkeypatch.delattr(triton.testing, "do_bench_cudagraph")
    words = r"`triton\.testing\.do_bench_cudagraph`, but triton 3\.\d.* doesn't have it.*pip install"
    with pytest.raises(tritonrv.Error, match=words), tritonrv.device():
        pass
    assert triton.JITFunction.run is run, "the patches that were made by then must be undone"
