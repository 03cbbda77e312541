"""build the kernel for a product on a GPU that need not be here"""

import argparse

from .. import dtypes, program, selector, targets
from ..packing import WEIGHT_TYPES, WHOLE_COLUMN
from ..problem import Problem
from . import options as typed

EXAMPLES = """\
  batchlas compile --target gfx942 --shape 32x4096x4096 --dtype bfloat16 --flatmm -o flatmm.hsaco
  batchlas compile --target gfx950 --shape 512 --dtype f16 --batch 64 --clang clang-22
  batchlas compile --target sm_90 --shape 8x4096x4096 --dtype bf16 --weights int4 --group-size 128
"""


def _target(text: str) -> str:
    name = text.strip().lower()
    return "sm_" + name.strip("sm_-a") if name.startswith("sm") else name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", type=_target, choices=targets.TARGETS, required=True)
    add("--shape", type=typed.shape, required=True, help="MxNxK, where K is summed over")
    add("--dtype", type=typed.dtype, default=dtypes.float32, help="of the operands (float32)")
    add("--batch", type=typed.count, default=1, help="matrices in a batch (1)")
    add("--flatmm", action="store_true", help="for packed weights, which the batch shares")
    add("--weights", type=typed.dtype, help="the type of packed weights, if it is not --dtype")
    groups = {"choices": (32, 64, 128), "help": "rows of integer weights that share a scale"}
    add("--group-size", type=typed.count, **groups)  # type: ignore[arg-type]
    add("--clang", metavar="PROGRAM", help="for AMD, use this Clang instead of hipRTC")
    add("-o", "--output", type=typed.new_file, metavar="FILE", help="save the code object")


def _problem(options: argparse.Namespace) -> Problem:
    m, n, k = options.shape
    if not options.flatmm and options.weights is None and options.group_size is None:
        return targets.dense_problem(options.batch, m, n, k, options.dtype)
    weights = options.dtype if options.weights is None else options.weights
    if weights not in WEIGHT_TYPES:
        raise ValueError(f"weights cannot be packed as {weights}")
    if options.group_size and dtypes.is_inexact(weights):
        raise ValueError("--group-size is for integer --weights")
    scaled = dtypes.is_inexact(options.dtype) and not dtypes.is_inexact(weights)
    group_size = options.group_size or (WHOLE_COLUMN if scaled else None)
    return targets.packed_problem(options.batch * m, n, k, options.dtype, weights, group_size)


def run(options: argparse.Namespace) -> None:
    p, device = _problem(options), targets.TARGETS[options.target]
    choice = selector.choose(p, device)
    launch, *others = program.build(p, choice.policy, choice.k_batch, device).launches
    kernel = launch.kernel
    if device.is_amd:
        from ..backends import hip

        built = hip.build(kernel, device, options.clang)
    elif options.clang:
        raise ValueError("--clang is for AMD targets")
    else:
        from ..backends import cuda

        built = cuda.build(kernel, device)
    if options.output:
        options.output.write_bytes(built.binary)
    second = " (another kernel adds the slices)" * bool(others and choice.k_batch > 1)
    plain = "wgmma" if launch.tensor_maps else "plain multiply-adds"
    print(
        f"problem:     {p}\n"
        f"target:      {device.arch}, as in the {device.name}\n"
        f"policy:      {choice.policy}\n"
        f"k_batch:     {choice.k_batch}{second}\n"
        f"instruction: {kernel.atom or plain}\n"
        f"registers:   {built.registers} for each work-item, {built.spilled_bytes} bytes spilled\n"
        f"LDS:         {kernel.lds_bytes} bytes\n"
        f"launch:      {launch.groups} groups of {kernel.threads} work-items"
    )
