"""The real compilers' code for AMD GPUs. `tools/install_amd_compilers` installs them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import batchlas as bl
from batchlas import cache, cli, program, selector
from batchlas.atoms import ATOMS
from batchlas.targets import TARGETS, dense_problem, packed_problem
from support import AMD_GPUS

TOOLS = Path(os.environ.get("AMD_TOOLS", ""))
pytestmark = [
    pytest.mark.deviceless,
    pytest.mark.skipif("AMD_TOOLS" not in os.environ, reason="needs tools/install_amd_compilers"),
]
each_target = pytest.mark.parametrize("device", AMD_GPUS, ids=lambda x: x.arch)


@pytest.fixture(autouse=True)
def rocm(monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(TOOLS / "rocm"))


def kernel_for(p, device, policy=None):
    choice = selector.choose(p, device, policy)
    return program.build(p, choice.policy, choice.k_batch, device).launches[0].kernel


def disassembled(path):
    command = [TOOLS / "llvm/bin/llvm-objdump", "-d", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def assembly(tmp_path):
    """Of a kernel that must not spill."""
    from batchlas.backends import hip

    def build(kernel, device):
        clang = str(TOOLS / "llvm/bin/clang") if device.arch == "gfx950" else None
        built = hip.build(kernel, device, clang)
        (tmp_path / "kernel").write_bytes(built.binary)
        text = disassembled(tmp_path / "kernel")
        assert (built.registers > 0, built.spilled_bytes, "scratch_" in text) == (True, 0, False)
        return text

    return build


def instructions(text):
    """The matrix instructions, spelled without the underscores in which architectures differ."""
    return {x.replace("_", "").removesuffix("1k") for x in re.findall(r"\bv_(?:mf|wm)ma\w+", text)}


def spelled(atom):
    return "v" + re.sub(r"_w(32|64).*|_", "", atom)


def share_fed_from_memory(text):
    """Of the matrix instructions, those with an operand that a 16-byte global load wrote last."""
    lines = re.findall(r"(?:\t|:: )(\w+) (.*?)\s*(?=//|::)", text)
    steps = [i for i, (name, _) in enumerate(lines) if re.match(r"v_(mf|wm)ma", name)]
    loaded, fed = set(), set()
    # The loop goes round twice, since a step uses what an earlier one loaded.
    for i in [*range(steps[-1] + 1), *range(steps[0], steps[-1] + 1)]:
        name, operands = lines[i]
        target, *sources = (
            {(found[1], i) for i in range(int(found[2]), int(found[3] or found[2]) + 1)}
            if (found := re.match(r"([va])\[?(\d+):?(\d*)", operand))
            else set()
            for operand in operands.split(", ")
        )
        if i in steps:
            fed |= {i for source in sources[:2] if source <= loaded}
        elif name in ("global_load_dwordx4", "global_load_b128") or (
            re.search("_mov_|_cndmask_", name) and any(x and x <= loaded for x in sources[:2])
        ):
            loaded |= target
        elif not re.search("write|store", name):
            loaded -= target
    return len(fed) / len(steps)


@each_target
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
def test_flatmm_streams_its_weights_past_lds(assembly, device, dtype):
    kernel = kernel_for(packed_problem(32, 4096, 4096, dtype), device)
    text = assembly(kernel, device)
    assert instructions(text) == {spelled(kernel.atom)}
    assert share_fed_from_memory(text) > 0.5


@each_target
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "float32", "float64"])
def test_the_register_tiled_kernels(assembly, device, dtype):
    kernel = kernel_for(dense_problem(64, 512, 512, 512, dtype), device)
    text = assembly(kernel, device)
    if device.arch.startswith("gfx9") or dtype not in ("float32", "float64"):
        assert instructions(text) == {spelled(kernel.atom)}
        assert share_fed_from_memory(text) == 0


@each_target
def test_small_matrices_and_quantised_weights(assembly, device):
    assert not instructions(assembly(kernel_for(dense_problem(10**6, 4, 4, 4), device), device))
    kernel = kernel_for(packed_problem(8, 4096, 4096, "bfloat16", "int4", 128), device)
    assert instructions(assembly(kernel, device)) == {spelled(kernel.atom)}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_named_policy(assembly, dtype):
    device = TARGETS["gfx942"]
    kernel = kernel_for(packed_problem(32, 4096, 4096, dtype), device, bl.FLATMM_32x512x128)
    assert instructions(assembly(kernel, device)) == {spelled(kernel.atom)}


@pytest.mark.parametrize("atom", [x for x in ATOMS.values() if x.targets], ids=lambda x: x.name)
def test_every_atom_becomes_its_instruction(assembly, atom):
    device = next(gpu for gpu in AMD_GPUS if atom.native_on(gpu))
    policy = bl.RegisterTilePolicy(16, 16, atom.k, atom.lane_rows, 1, 1, 1, atom=atom.name)
    kernel = kernel_for(dense_problem(2, 50, 60, 70, atom.input), device, policy)
    assert instructions(assembly(kernel, device)) == {spelled(atom.name)}


def test_flatmm_as_sycl(tmp_path):
    kernel = kernel_for(packed_problem(32, 4096, 4096), TARGETS["gfx942"])
    # As in the run-time compiler, the source is for the device alone.
    (tmp_path / "k.cpp").write_text(f"#ifdef __SYCL_DEVICE_ONLY__\n{kernel.source}#endif\n")
    library = TOOLS / "dpcpp/lib/clc/remangled-l64-signed_char.libspirv-amdgcn-amd-amdhsa.bc"
    flags = (
        "-fsycl -fsycl-targets=amdgcn-amd-amdhsa -Xsycl-target-backend --offload-arch=gfx942 "
        "-nogpulib -std=c++20 -O3 -w -shared -fPIC -save-temps k.cpp"
    )
    paths = [f"-fsycl-libspirv-path={library}", f"-I{cache.header_directory()}"]
    subprocess.run([TOOLS / "dpcpp/bin/icpx", *flags.split(), *paths], cwd=tmp_path, check=True)
    # The object also holds a copy as a plain function, which nothing calls.
    functions = disassembled(*tmp_path.glob("k-*gfx942-*.o")).split("\n\n")
    text = next(x for x in functions if "<__sycl_kernel_batchlas_kernel>:" in x)
    assert instructions(text) == {spelled(kernel.atom)}
    assert share_fed_from_memory(text) > 0.5
    assert "scratch_" not in text


def test_the_compile_command(tmp_path, capsys):
    command = "compile --target gfx942 --shape 32x4096x4096 --dtype bfloat16 --flatmm -o"
    cli.main([*command.split(), str(tmp_path / "kernel")])
    report = dict(re.findall(r"(\w+): +(.*)", capsys.readouterr().out))
    assert instructions(disassembled(tmp_path / "kernel")) == {spelled(report["instruction"])}
    assert {"registers", "LDS", "launch"} <= report.keys()
