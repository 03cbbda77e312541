"""Compares the selector's choice on an NVIDIA GPU with every candidate that it ranks.

The shapes are the first of the random suite, to which the model was not fitted.
Usage: selector_search.py [COUNT] [SEED]
"""

import functools
import multiprocessing
import statistics
import sys

import batchlas as bl
from batchlas import program, selector
from batchlas.backends import cuda
from batchlas.bench import suites
from batchlas.bench.batches import Batch
from batchlas.bench.libraries import Torch
from batchlas.timing import seconds_for


def main(count: str = "14", seed: str = str(suites.DEFAULT_SEED)) -> None:
    library, ratios = Torch("cuda"), []
    with multiprocessing.get_context("spawn").Pool() as pool:
        for case in suites.cases("random", int(seed))[: int(count)]:
            arrays = Batch(case, library, 600 * 10**6).arrays
            plan = bl.plan(*arrays)
            p, device = plan.problem, plan.device
            times = {(x.policy, x.k_batch): 0.0 for x in selector.ranked(p, device)}
            launches = [x for how in times for x in program.build(p, *how, device).launches]
            pool.starmap(cuda.cached_binary, {(x.kernel, device) for x in launches}, 1)
            for policy, k_batch in times:
                run = functools.partial(bl.matmul, *arrays, policy=policy, k_batch=k_batch)
                times[policy, k_batch] = min(seconds_for(run, library.wait, 4) for _ in range(2))
            ratios.append(times[plan.policy, plan.k_batch] / min(times.values()))
            print(f"{case.name}: {ratios[-1]:.2f} times the best of {len(times)}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
