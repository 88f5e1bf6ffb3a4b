"""What whole models cost to compile and to run. It fails if one of them passes a limit.

    python benchmarks/compiled_models.py [NAME ...] [--target x60] [--harts 4] [--caches]

It needs `pip install ".[models]"`, and downloads ResNet-18 (47 MB) and MiniLM (90 MB) from the Hugging Face hub.
MobileNetV2 gets random weights, which cost the same as trained ones.

Each model has a new process with empty caches. Its time is from the exported program to the saved library, and its
memory is the peak of that process, which also holds torch and the module. The limits on cycles are for `c908x`.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import transformers

import tritonrv
from tritonrv import models
from tritonrv.workbench.peaks import FLOPS_A_MULTIPLY_ADD, peak_flops_per_cycle

MOST_SECONDS = 90
MOST_CYCLES = {"ResNet-18": 1.6, "MobileNetV2": 2.5}  # as a multiple of the multiply-adds alone
MOST_OF_BUSIEST_HART = {("ResNet-18", 4): 0.3}


def resnet():
    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    return module, {"224 x 224": (torch.randn(1, 3, 224, 224),)}, None


def mobilenet():
    module = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1000))
    for layer in module.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)  # so that the signal does not die away
    return module, {"224 x 224": (torch.randn(1, 3, 224, 224),)}, None


def minilm():
    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    calls = {
        f"{count} token{'s' * (count > 1)}": (torch.randint(1000, 30000, (1, count)), torch.ones(1, count).long())
        for count in (9, 1, 128)
    }
    tokens = torch.export.Dim("tokens", min=1, max=128)
    return module, calls, ({1: tokens}, {1: tokens})


MODELS = {"ResNet-18": resnet, "MobileNetV2": mobilenet, "MiniLM": minilm}


@torch.no_grad()
def measure(name, settings):
    """Print a row for each call of the model, and return the limits that it has passed."""
    torch.manual_seed(0)
    module, calls, sizes = MODELS[name]()
    program = torch.export.export(module.eval(), next(iter(calls.values())), dynamic_shapes=sizes)
    weight_bytes = sum(tensor.nbytes for tensor in module.state_dict().values())
    with tempfile.TemporaryDirectory() as folder:
        for variable in ("TRITONRV_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            os.environ[variable] = folder
        with tritonrv.device(runner="qemu", profile=True, **settings) as device:
            start = time.monotonic()
            model = models.compile(program)
            model.save(folder)
            seconds, peak_bytes = time.monotonic() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
            passed = ["time"] * (seconds > MOST_SECONDS) + ["memory"] * (peak_bytes > 4 * weight_bytes + 10**9)
            for label, inputs in calls.items():
                figures, too_high = run(name, model, module, inputs, device)
                compiling = f"{seconds:.0f} s | {peak_bytes / 1e6:,.0f} MB"
                print(f"| {name}, {label} | {figures} | {weight_bytes / 1e6:.0f} MB | {compiling} |", flush=True)
                passed += too_high
    return [f"{name}: {limit}" for limit in passed]


def run(name, model, module, inputs, device):
    device.launches.clear()
    got, wanted = model(*inputs)[0], module(*inputs)[0]
    error, launches, harts = (got - wanted).norm() / wanted.norm(), device.launches, device.settings.harts

    flops = FLOPS_A_MULTIPLY_ADD * sum(launch.of_model.multiply_adds for launch in launches)
    cycles = sum(launch.estimated_cycles for launch in launches)
    multiple = cycles / (flops / peak_flops_per_cycle(device.target, got.numpy().dtype))
    stall = sum(launch.memory_stall_cycles or 0 for launch in launches)
    busiest = sum(max(each.hart_instructions) for each in launches) / sum(each.instructions for each in launches)
    limits = {
        "error": not error < 1e-4,
        "cycles": device.target.name == "c908x" and multiple > MOST_CYCLES.get(name, multiple),
        "busiest hart": busiest > MOST_OF_BUSIEST_HART.get((name, harts), 1),
    }
    figures = [f"{cycles / 1e6:.1f} million", f"{multiple:.2f}"]
    figures += [f"{(cycles + stall) / 1e6:.1f} million"] if stall else []
    figures += [f"{busiest:.1%}"] if harts > 1 else []
    return " | ".join([*figures, f"{error:.0e}"]), [limit for limit, is_passed in limits.items() if is_passed]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--target", default="c908x")
    parser.add_argument("--harts", type=int, default=1)
    parser.add_argument("--caches", action="store_true")
    settings = vars(parser.parse_args())
    names = settings.pop("names") or MODELS

    headings = ["Model", "Modelled cycles", "Cycles / those of the multiply-adds"]
    headings += ["With memory"] if settings["caches"] else []
    headings += ["Busiest hart"] if settings["harts"] > 1 else []
    headings += ["Error", "Weights", "Compile", "Peak memory"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        passed = [limit for name in names for limit in pool.submit(measure, name, settings).result()]
    sys.exit(f"over the limit: {', '.join(passed)}" if passed else 0)


if __name__ == "__main__":
    main()
