"""The machines that tests run on, and caches that the user's own never see."""

import gc
import zlib

import pytest
from compiler.frontend.interpreting import interpreting

import tritonrv

MACHINES = {
    "rv64gcv-128-qemu": {"target": "rv64gcv", "vlen": 128, "runner": "qemu"},
    "c908x-1024-qemu": {"target": "c908x", "vlen": 1024, "runner": "qemu"},
    "c908x-4096-spike": {"target": "c908x", "vlen": 4096, "runner": "spike"},
}
# Spike is the only simulator with Zvqdotq. The other instructions are emulated, which is quicker on QEMU.
DOT_MACHINES = {
    "rva23-dot": {"target": "rva23-dot", "runner": "spike"},
    **{target: {"target": target, "runner": "qemu"} for target in ("c908-dot", "c908x-dot", "x60-ime", "a100-ime")},
}


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite what the golden files expect of each pass")
    parser.addoption(
        "--machine",
        choices=[*MACHINES, *DOT_MACHINES, "interpreter"],
        help="run the tests that use `device` or `each_device` here; 'interpreter' tells a compiler bug from others",
    )


def pytest_generate_tests(metafunc):
    if "each_device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("machine")
        metafunc.parametrize("each_device", [chosen] if chosen else MACHINES, indirect=True)


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Each pytest-xdist worker has a session, and so a folder, of its own."""
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("TRITON_CACHE_DIR", "TRITONRV_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "FLAGGEMS_CACHE_DIR"):
            patch.setenv(variable, str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TRITONRV_VERIFY_IR", "1")
        yield


def opened(machine):
    with (
        interpreting() if machine == "interpreter" else tritonrv.device(**(MACHINES | DOT_MACHINES)[machine]) as device
    ):
        yield device


@pytest.fixture
def each_device(request):
    """Runs the test once on each machine."""
    yield from opened(request.param)


@pytest.fixture
def device(request):
    """One machine, picked by the test's name: tests spread over all of them, and each keeps its own."""
    spread = list(MACHINES)[zlib.crc32(request.node.name.encode()) % len(MACHINES)]
    yield from opened(request.config.getoption("machine") or spread)


@pytest.fixture(params=DOT_MACHINES)
def each_dot_device(request):
    """Runs the test once on each target that has a dot or a matrix instruction."""
    yield from opened(request.param)


@pytest.fixture
def c908x():
    """The default target, for tests that count instructions."""
    with tritonrv.device(target="c908x", vlen=1024, runner="spike") as device:
        yield device


@pytest.fixture(scope="module")
def small_heap():
    """A recording looks through every live object, and other tests have left millions."""
    gc.freeze()
    yield
    gc.unfreeze()
