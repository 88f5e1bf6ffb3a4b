"""How reports name the machine and the tools behind a figure."""

from tritonrv.machine.target import Target
from tritonrv.runtime.settings import Settings


def describe_target(target: Target) -> str:
    return f"{target.name} at VLEN {target.vlen} ({target.isa})"


def describe_settings(settings: Settings) -> str:
    return f"{describe_target(settings.target)}; {settings.tools.compiler_version}; {settings.runner.version}"


def describe_model(core: str) -> str:
    return (
        f"Modelled cycles are exact instruction counts priced by the throughput measured on the {core}. "
        "They leave out caches and latency."
    )
