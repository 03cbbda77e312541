"""`tune`: times the selector's best candidates, and saves the winner."""

import math
import numbers
import statistics
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from . import dispatch, plans, selector, tuning
from .backends import CompileError
from .plans import Plan
from .selector.choice import Choice
from .trials import Trials

#: The fastest few meet the selector's choice again, in turns, so that luck picks no winner.
FINALISTS, FINAL_ROUNDS = 3, 7
#: The share of the budget that is kept for that, at most.
FINAL_SHARE = 0.25
#: A smaller gain may be noise.
LEAST_GAIN = 1.03

type Launches = dict[Choice, Callable[[], None]]


def tune(a: Any, b: Any, /, out: Any = None, *, budget: float = 15, **keywords: Any) -> Plan:
    """Measures policies for about `budget` seconds, and returns the plan with the best one.

    The other arguments are those of `plan`. The winner is saved, and later calls on arrays like
    these use it, in any process. No array is written.
    """
    if not isinstance(budget, numbers.Real) or not 0 < budget < math.inf:
        raise ValueError(f"budget must be a positive number of seconds, not {budget!r}")
    if keywords.get("policy") is not None:
        raise ValueError("tune chooses the policy, so it takes none")
    if plans.is_list(a):
        raise TypeError("lists of matrices cannot be tuned")
    deadline = time.perf_counter() + budget
    find, all_keywords = plans.finder(b, keywords)
    call = find(a, b, out, **all_keywords)
    p, device, k_batch = call[0].problem, call[0].device, call[0].request.k_batch
    if p.outputs and p.k:
        untuned, *_ = ranked = selector.ranked(p, device, k_batch)
        trials = Trials(call, untuned)
        finalists = _heats(trials, ranked, deadline, budget)
        seconds = _final(trials, finalists, deadline)
        best = min(seconds, key=lambda x: seconds[x] / (LEAST_GAIN if x == untuned else 1))
        tuning.save(p, device, k_batch, best, seconds[best], seconds[untuned])
        dispatch.forget_plans()
    return plans.plan(a, b, out, **keywords)


def _heats(trials: Trials, ranked: list[Choice], deadline: float, budget: float) -> Launches:
    """The first of `ranked`, and the fastest of the right ones that there is time to try."""
    launches = {ranked[0]: trials.load(ranked[0])}
    seconds = {ranked[0]: trials.seconds(launches[ranked[0]])}
    final = 3 * (FINALISTS + 1) * FINAL_ROUNDS * max(seconds[ranked[0]], 0.003)
    deadline -= min(final, FINAL_SHARE * budget)
    with tqdm(ranked[1:], "tuning", unit="policy", leave=False, disable=None) as progress:
        for choice in progress:
            if time.perf_counter() > deadline:
                break
            try:
                launch = trials.load(choice)
            except (CompileError, ValueError):
                continue
            if trials.is_right(launch):
                launches[choice], seconds[choice] = launch, trials.seconds(launch)
                gain = seconds[ranked[0]] / min(seconds.values())
                progress.set_postfix_str(f"best {gain:.2f}x")
    fastest = sorted(seconds, key=seconds.__getitem__)[:FINALISTS]
    return {x: launches[x] for x in (ranked[0], *fastest) if seconds[x] <= seconds[ranked[0]]}


def _final(trials: Trials, launches: Launches, deadline: float) -> dict[Choice, float]:
    samples: dict[Choice, list[float]] = {choice: [] for choice in launches}
    for done in range(FINAL_ROUNDS if len(launches) > 1 else 1):
        if done >= 3 and time.perf_counter() > deadline:
            break
        for choice, launch in launches.items():
            samples[choice].append(trials.seconds(launch))
    return {choice: statistics.median(times) for choice, times in samples.items()}
