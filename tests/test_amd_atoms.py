"""AMD's matrix instructions without an AMD GPU: their layouts, and the emulated mainloops."""

import csv
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import batchlas as bl
from batchlas import atom_check, dtypes
from batchlas.atoms import ATOMS
from batchlas.launch import Kernel, Launch
from batchlas.targets import dense_problem
from support import AVX2, flatmm, matmul, pack

pytestmark = pytest.mark.only("cpu")

AMD_ATOMS = {name: atom for name, atom in ATOMS.items() if atom.targets}
LANE_TABLES = Path(__file__).parents[2] / "shared" / "amd" / "lane-tables.csv"


def layouts():
    """For each atom, matrix (A, B, C), lane and element, the position that the kernels give it."""
    from batchlas._arrays import address_of

    from batchlas.backends.sycl import host_queue

    types = (x.cpp(dense_problem(1, 1, 1, 1, x.input), AVX2, False) for x in AMD_ATOMS.values())
    source = f"""
        #define BL_THREADS 1
        #define BL_LDS_BYTES 0
        #include "atoms/amd.hpp"
        #include "atoms/emulator.hpp"
        using namespace batchlas;
        struct Address {{ u64 address; }};
        struct Dump {{
          using Arguments = Address;
          template <class Atom> BL_INLINE static void dump(gpu::Position*& to) {{
            for (int i = 0; i < 64 * 16; ++i, ++to) {{
              const int lane = i / 16, e = i % 16;
              if (lane < Atom::lanes && e < gpu::length<typename Atom::A>) {{
                to[0] = Atom::a(lane, e), to[1024] = Atom::b(lane, e);
              }}
              if (lane < Atom::lanes && e < gpu::length<typename Atom::C>) {{
                to[2048] = Atom::c(lane, e);
              }}
            }}
            to += 2048;
          }}
          BL_INLINE static void run(Arguments arguments, i64) {{
            auto* to = global_pointer<gpu::Position>(arguments.address);
            {"".join(f"dump<{name}>(to);" for name in types)}
          }}
        }};
        BL_KERNEL(Dump)
    """
    table = np.full((len(AMD_ATOMS), 3, 64, 16, 2), -1, "int32")
    run = host_queue().load(Launch(Kernel(source, 1, 0), 1, (), False, b""))
    run(struct.pack("Q", address_of(table)), None)
    return dict(zip(AMD_ATOMS, table, strict=True))


@pytest.mark.skipif(not LANE_TABLES.exists(), reason="AMD's lane tables are not beside the clone")
def test_layouts_equal_amds_tables():
    theirs = {}
    with LANE_TABLES.open() as rows:
        for row in csv.DictReader(rows):
            if row["matrix"] == "D_opsel1":
                continue
            mnemonic = row["instruction"].removesuffix("_1k").replace("_", "")
            table = theirs.setdefault(
                (row["arch"], mnemonic, int(row["wave"])), np.full((3, 64, 16, 2), -1)
            )
            position = [int(row["row"]), int(row["col"])][:: -1 if row["matrix"] == "B" else 1]
            # A 16-bit sum takes every second element.
            spacing = (
                2 if row["matrix"] == "D" and mnemonic.startswith(("wmmaf16", "wmmabf16")) else 1
            )
            table["ABD".index(row["matrix"]), int(row["lane"]), int(row["element"]) // spacing] = (
                position
            )
    ours, compared = layouts(), set()
    for (arch, mnemonic, wave), table in theirs.items():
        (name,) = (
            name
            for name, atom in AMD_ATOMS.items()
            if name.partition("_w")[0].replace("_", "") == mnemonic
            and atom.lanes == wave
            and atom.exists_on(arch + "0")
        )
        np.testing.assert_array_equal(ours[name], table, err_msg=name, strict=False)
        compared.add(name)
    assert AMD_ATOMS.keys() - compared == {"mfma_f32_16x16x32_f16", "mfma_f32_16x16x32_bf16"}


def small_integers(atom, *shapes):
    """Values whose sums are exact even in a 16-bit accumulator."""
    rng = np.random.default_rng(1)
    reach = 2 if atom.accumulator.itemsize == 2 else 8 if atom.input == dtypes.int4 else 128
    return (rng.integers(-reach, reach, shape).astype(atom.input) for shape in shapes)


def assert_product(result, a, b):
    np.testing.assert_array_equal(
        result, (a.astype("float64") @ b.astype("float64")).astype(result.dtype)
    )


def traits(transpose_c):
    return bl.TileGemmTraits(True, True, True, "row", "row", "row", transpose_c=transpose_c)


def tiled_policy(atom, transpose_c):
    thread_tile = (atom.lane_rows, atom.lane_cols)[:: -1 if transpose_c else 1]
    return bl.RegisterTilePolicy(
        16, 16, 32, *thread_tile, 1, 1, atom=atom.name, traits=traits(transpose_c)
    )


@pytest.mark.parametrize("name", AMD_ATOMS)
@pytest.mark.parametrize("transpose_c", [False, True])
def test_both_mainloops(name, transpose_c):
    atom = ATOMS[name]
    a, b = small_integers(atom, (19, 70), (70, 21))
    stored = dtypes.sum_type(atom.accumulator)
    assert_product(bl.gemm(a, b, dtype=stored, policy=tiled_policy(atom, transpose_c)), a, b)
    if atom.input == dtypes.float64:
        a, b = a.astype("float32"), b.astype("float32")
    policy = bl.FlatmmPolicy((16, 16, 32), (1, 1, 1), atom=name, traits=traits(transpose_c))
    assert_product(flatmm(a, pack(b), dtype=stored, policy=policy), a, b)


@pytest.mark.parametrize(
    ("name", "transpose_c"), [("mfma_f32_16x16x4_f32", False), ("mfma_f64_16x16x4_f64", True)]
)
def test_fringes(name, transpose_c):
    policy = replace(
        tiled_policy(ATOMS[name], transpose_c), tile_m=17, tile_n=17, fringe_m=1, fringe_n=1
    )
    a, b = small_integers(ATOMS[name], (19, 10), (10, 21))
    assert_product(bl.gemm(a, b, policy=policy), a, b)


def test_the_named_policy_on_mfma():
    a, b = small_integers(ATOMS["mfma_f32_16x16x16_bf16"], (33, 130), (130, 520))
    policy = bl.FlatmmPolicy(atom=bl.select_atom("bfloat16", "bfloat16", "float32", "gfx942", 64))
    assert_product(flatmm(a, pack(b), policy=policy, dtype="float32"), a, b)


@pytest.mark.parametrize("name", ["mfma_f32_16x16x16_f16", "wmma_f32_16x16x16_f16_w32"])
def test_scaled_weights(name):
    a, b, scales = small_integers(ATOMS["wmma_i32_16x16x16_iu4_w32"], (5, 128), (128, 20), (4, 20))
    a, scales = a.astype("float16"), scales.astype("float16")
    policy = bl.FlatmmPolicy((16, 16, 128), (1, 1, 1), atom=name)
    result = flatmm(a, pack(b, scales=scales), policy=policy, dtype="float32")
    assert_product(result, a, b.astype("float32") * np.repeat(scales, 32, axis=0))


def test_each_operand_of_iu8_has_its_own_sign():
    atom = ATOMS[bl.select_atom("uint8", "int8", "int32", "gfx1201", 32)]
    a, b = small_integers(atom, (19, 70), (70, 21))
    assert_product(bl.gemm(a.view("uint8"), b, policy=tiled_policy(atom, True)), a.view("uint8"), b)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("float16", "float16", "float32", "gfx90a", 64), "mfma_f32_16x16x16_f16"),
        (("bfloat16", "bfloat16", "float32", "gfx950", 64), "mfma_f32_16x16x32_bf16"),
        (("int8", "int8", "int32", "gfx90a", 64), "mfma_i32_16x16x16_i8"),
        (("int8", "int8", "int32", "GFX942:xnack-", 64), "mfma_i32_16x16x32_i8"),
        (("float16", "float16", "float16", "gfx1100", 64), "wmma_f16_16x16x16_f16_w64"),
        (("int4", "int4", "int32", "gfx1151", 32), "wmma_i32_16x16x16_iu4_w32"),
        (("float16", "float16", "float32", "gfx1201", 32), "wmma_f32_16x16x16_f16_w32_gfx12"),
        (("float16", "float16", "float32", "sm_90", 32), "mma_m16n8k16_f16"),
        (("float16", "float16", "float32", "gfx942", 32), None),
        (("uint8", "uint8", "int32", "gfx942", 64), None),
        (("float32", "float32", "float32", "sm_90", 32), None),
        (("float16", "float16", "float32", "gfx1030", 32), None),
    ],
)
def test_select_atom(arguments, name):
    if name is None:
        with pytest.raises(ValueError, match="no matrix instruction"):
            bl.select_atom(*arguments)
    else:
        assert bl.select_atom(*arguments) == name


def test_an_instruction_is_tried_before_its_first_use(monkeypatch):
    """The emulator stands in for the hardware, first as it should be and then with a fault."""
    atom = ATOMS["mfma_f32_16x16x16_f16"]
    monkeypatch.setattr(atom_check, "is_untried", lambda name, device: True)
    a, b = small_integers(atom, (3, 5), (5, 4))
    assert_product(matmul(a, b, policy=tiled_policy(atom, False), dtype="float16"), a, b)

    def transposing(p, *rest, lower=atom_check.register_tiled.lower):
        return lower(atom_check.replace(p, c=p.c.transposed()) if p.m == 16 else p, *rest)

    monkeypatch.setattr(atom_check.register_tiled, "lower", transposing)
    out = np.zeros((2, 4), "float16")
    with pytest.raises(RuntimeError, match=f"{atom.name} gave a wrong product"):
        matmul(a[:2], b, out, policy=tiled_policy(atom, False))
    assert not out.any()
