"""The shared headers compile for NVIDIA GPUs, which needs none."""

from dataclasses import replace

import numpy as np
import pytest

import batchlas as bl
from batchlas import dtypes, program, selector
from batchlas.atoms import ATOMS
from batchlas.backends import cuda
from batchlas.launch import Kernel
from batchlas.layout import Layout
from batchlas.mainloops import flatmm, ragged
from batchlas.packing import Packing
from batchlas.problem import Buffer, Ragged
from batchlas.semantics import FlatmmOptions, MatmulOptions, RowGroupOptions
from batchlas.targets import TARGETS, dense_problem, packed_problem
from batchlas.tracing import Trace
from support import GPUS, H100

pytestmark = pytest.mark.deviceless


def compiles(p, policy, k_batch, device):
    built = program.build(p, policy, k_batch, device)
    return all(cuda.cached_binary(x.kernel, device).startswith(b"\x7fELF") for x in built.launches)


@pytest.mark.parametrize("device", GPUS, ids=lambda x: x.arch)
@pytest.mark.parametrize(
    "case",
    [
        (1, 5, 6, 7, "bool"),
        (10**6, 3, 3, 3, "complex64"),
        (10**5, 8, 8, 8, "bfloat16"),
        (10**4, 65, 65, 65, "float16"),
        (10**4, 64, 64, 64, "int8"),
        (10**3, 100, 100, 100, "complex128"),
        (10, 1000, 1000, 1000, "float32"),
        (10, 2048, 2048, 2048, "bfloat16"),
        (1, 1100, 40, 600, "float32"),
        (1, 1, 1, 10**7, "float64"),
    ],
    ids=str,
)
def test_the_selectors_kernels_compile(device, case):
    p = dense_problem(*case)
    choice = selector.choose(p, device)
    assert compiles(p, choice.policy, choice.k_batch, device)


def bias_gelu_problem():
    tape = Trace(lambda x, bias: bl.ops.gelu(x + bias), 1, [np.empty(1)]).tape
    a, bias = (Layout.fresh(shape, dtypes.float16) for shape in ((1000, 128, 128), (128,)))
    return MatmulOptions(tape=tape).product(a, a, None, bias).problem


def experts_problem(packed):
    a, b = (Layout.fresh(shape, dtypes.bfloat16) for shape in ((640, 4096), (32, 4096, 2048)))
    sizes = Layout.fresh((32,), dtypes.int32)
    if not packed:
        return RowGroupOptions(MatmulOptions()).product(a, b, None, sizes).problem
    tape = Trace(lambda gate, up: bl.ops.silu(gate) * up, 2, ()).tape
    each = FlatmmOptions(None, Packing(b.dtype), b.shape, 2, tape)
    return RowGroupOptions(each).product(a, b, None, b, sizes).problem


OTHER_CALLS = {
    "decode": packed_problem(1, 4096, 4096),
    "prefill": packed_problem(512, 4096, 4096, "float16"),
    "int8": packed_problem(32, 4096, 4096, "int8"),
    "int4 with scales": packed_problem(16, 4096, 4096, "bfloat16", "int4", 64),
    "bias and gelu": bias_gelu_problem(),
    "experts": experts_problem(packed=False),
    "gated experts": experts_problem(packed=True),
}


@pytest.mark.parametrize("device", GPUS, ids=lambda x: x.arch)
@pytest.mark.parametrize("name", OTHER_CALLS)
def test_the_other_calls_kernels_compile(device, name):
    choice = selector.choose(OTHER_CALLS[name], device)
    assert compiles(OTHER_CALLS[name], choice.policy, choice.k_batch, device)


@pytest.mark.parametrize("name", ["prefill", "int4 with scales", "gated experts"])
def test_hoppers_flatmm_compiles(name):
    assert compiles(OTHER_CALLS[name], bl.WarpgroupFlatmmPolicy((32, 64, 128)), 1, H100)


def test_hoppers_flatmm_names_what_it_needs():
    policy = bl.WarpgroupFlatmmPolicy((256, 128, 64))
    for p, device, cause in [
        (OTHER_CALLS["decode"], TARGETS["sm_80"], "Hopper"),
        (packed_problem(8, 64, 64, "float32"), H100, "16-bit activations"),
        (packed_problem(8, 64, 63), H100, "16-byte boundaries"),
        (OTHER_CALLS["int4 with scales"], H100, "registers"),
    ]:
        with pytest.raises(ValueError, match=cause):
            program.build(p, policy, 1, device)


@pytest.mark.parametrize("device", GPUS, ids=lambda x: x.arch)
@pytest.mark.parametrize("dtype", ["float64", "int8"])
def test_lists_and_packing_compile(device, dtype):
    p = replace(dense_problem(1, 31, 31, 31, dtype), ragged=Ragged(Buffer.EXTRA, 20_000))
    launches = [
        ragged.lower_tile(p, selector.choose(p, device).policy, device),
        flatmm.lower_pack(dense_problem(1, 99, 99, 1), Packing(dtypes.float32), device, False),
    ]
    assert all(cuda.cached_binary(x.kernel, device).startswith(b"\x7fELF") for x in launches)


@pytest.mark.parametrize("atom", [x for x in ATOMS.values() if x.since], ids=lambda x: x.name)
def test_every_atom_compiles_for_its_first_architecture(atom):
    device = next(gpu for gpu in GPUS if atom.native_on(gpu))
    policy = bl.RegisterTilePolicy(32, 32, 32, 4, lds_pad=16, resident_groups=32, atom=atom.name)
    assert compiles(
        replace(dense_problem(2, 50, 60, 70, atom.input), allow_tf32=True), policy, 1, device
    )


@pytest.mark.parametrize(
    ("arch", "k_batch", "launches"), [("sm_80", 4, 2), ("sm_90", 4, 1), ("sm_90", 16, 2)]
)
def test_few_slices_meet_in_a_cluster(arch, k_batch, launches):
    p, device = OTHER_CALLS["decode"], TARGETS[arch]
    policy = selector.choose(p, device, k_batch=k_batch).policy
    built = program.build(p, policy, k_batch, device)
    assert len(built.launches) == launches and compiles(p, policy, k_batch, device)
    config = cuda.configuration(built.launches[0], device, stream=7)
    assert (config.gridDimX, int(config.hStream)) == (built.launches[0].groups, 7)
    assert config.numAttrs == (arch == "sm_90") + (launches == 1)
    if launches == 1:
        assert config.attrs[1].value.clusterDim.x == k_batch


def test_a_compile_error_is_one_line():
    with pytest.raises(bl.CompileError, match="undefined_name") as caught:
        cuda.build(Kernel("int x = undefined_name;", 1, 0), H100)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("resident", "spilled", "looser_registers", "kept"),
    [(2, 80, 200, 2), (2, 80, 128, 1), (2, 400, 200, 1), (4, 80, 200, 3), (4, 16, 200, 4)],
)
def test_what_a_spill_is_worth(monkeypatch, resident, spilled, looser_registers, kept):
    def compiled(kernel, device):
        tight = kernel.resident_groups == resident
        binary = bytes([kernel.resident_groups])
        return cuda.Compiled(binary, 128 if tight else looser_registers, spilled * tight)

    monkeypatch.setattr(cuda, "_compile", compiled)
    kernel = replace(Kernel("", 128, 0), resident_groups=resident)
    assert cuda.build(kernel, H100).binary == bytes([kept])


def test_a_kernel_that_would_spill_gets_more_registers():
    tight = bl.RegisterTilePolicy(128, 128, 8, 8, resident_groups=4, fixed_sizes=True)
    (launch,) = program.build(dense_problem(100, 128, 128, 128), tight, 1, H100).launches
    assert cuda.build(launch.kernel, H100).registers > 65536 // (4 * tight.threads_per_group)
