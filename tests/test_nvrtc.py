"""The shared headers compile for NVIDIA GPUs, which needs none."""

from dataclasses import replace

import pytest

import batchlas as bl
from batchlas import program, selector
from batchlas.atoms import ATOMS
from batchlas.backends import cuda
from batchlas.launch import Kernel
from batchlas.targets import dense_problem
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


@pytest.mark.parametrize("atom", [x for x in ATOMS.values() if x.since], ids=lambda x: x.name)
def test_every_atom_compiles_for_its_first_architecture(atom):
    device = next(gpu for gpu in GPUS if atom.native_on(gpu))
    policy = bl.RegisterTilePolicy(32, 32, 32, 4, lds_pad=16, resident_groups=32, atom=atom.name)
    assert compiles(
        replace(dense_problem(2, 50, 60, 70, atom.input), allow_tf32=True), policy, 1, device
    )


def test_a_compile_error_is_one_line():
    with pytest.raises(bl.CompileError, match="undefined_name") as caught:
        cuda.build(Kernel("int x = undefined_name;", 1, 0), H100)
    assert "\n" not in str(caught.value)
