import pytest
import torch
from cli.commands import tritonrv  # noqa: F401

from tritonrv import device


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def profiled():
    with device(target="c908x", runner="qemu", profile=True) as opened:
        yield opened
