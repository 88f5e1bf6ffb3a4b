"""From a seed to a case: which family of kernels it is from, and how the kernel is called."""

import itertools
import math
import random

from fuzz.products import write_byte_product, write_product
from fuzz.statements import write_kernel

FAMILIES = {"general": write_kernel, "products": write_product, "bytes": write_byte_product}
SHARE_WITH_ANY_PLAN = {"general": 0, "products": 0.5, "bytes": 0.85}  # Small products seldom choose to pack.
SHARE_OF_PRODUCTS = 0.25
SEVERAL_HARTS = 3


def write_case(seed, family=None):
    """A seed gives the same case whether its family is drawn or named."""
    rng = random.Random(f"calls {seed}")  # The writer's own generator has the bare seed.
    drawn = "products" if rng.random() < SHARE_OF_PRODUCTS else "general"
    case = FAMILIES[family or drawn](seed)
    programs = math.prod(case.grid)
    if rng.random() < 0.2:
        case.exported = True
        case.opaque = list(case.numbers)
    if programs > 1 and rng.random() < 0.2:
        case.harts = SEVERAL_HARTS
    if programs > 1 and rng.random() < 0.35:
        case.ranges = random_ranges(rng, programs)
    if not case.exported and rng.random() < SHARE_WITH_ANY_PLAN[family or drawn]:
        case.plan_seed = seed
    return case


def random_ranges(rng, programs):
    """Cut the grid at random places. Return one of the parts, or all of them in order or shuffled."""
    cuts = rng.sample(range(1, programs), min(rng.randint(1, 5), programs - 1))
    ranges = list(itertools.pairwise([0, *sorted(cuts), programs]))
    match rng.choice(["one", "in order", "shuffled"]):
        case "one":
            return rng.choices(ranges, weights=[last - first for first, last in ranges])
        case "shuffled":
            rng.shuffle(ranges)
    return ranges
