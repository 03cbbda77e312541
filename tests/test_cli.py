import json
from dataclasses import replace

import numpy as np
import pytest

import batchlas as bl
import support
from batchlas import cache, calls, cli, self_test, tuning
from batchlas.atoms import ATOMS
from batchlas.bench import libraries, measure, suites
from batchlas.bench.cases import CALLS, LAYOUTS, Case


def run(*arguments):
    cli.main(list(map(str, arguments)))


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(measure, "SETTLE_SECONDS", 0)
    quick = ["--megabytes", 1, "--rounds", 1, "--device", support.DEVICE]
    return lambda *arguments: run("bench", *quick, *arguments)


def test_a_run_prints_and_saves_its_results(bench, tmp_path, capsys):
    bench(
        "--shape",
        "5X6X7",
        "--dtype",
        "F32",
        "--json",
        tmp_path / "results.json",
        "--plot",
        tmp_path / "speed.PNG",
    )
    assert (tmp_path / "speed.PNG").read_bytes().startswith(b"\x89PNG")
    saved = json.loads((tmp_path / "results.json").read_text())
    (row,) = saved["results"]
    assert (saved["format_version"], row["case"]) == (1, "5x6x7 float32")
    assert row["ratio"] == row["seconds"][row["fastest_peer"]] / row["seconds"]["batchlas"]
    assert f"{row['ratio']:.2f}x" in capsys.readouterr().out


SMALL = Case("", 5, 18, 130, np.dtype("float32"), batch=16)
CASES = [replace(SMALL, layout=layout) for layout in LAYOUTS[1:]]
CASES += [replace(SMALL, call=call, out=call != "matmul") for call in CALLS]
CASES += [replace(SMALL, call="flatmm", weights=np.dtype("int4"))]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_contender_is_right_on_every_kind_of_case(case, monkeypatch):
    monkeypatch.setattr(measure, "SETTLE_SECONDS", 0)
    timing = measure.measure(case, libraries.installed(support.DEVICE), 10**6, 1)
    assert len(timing.seconds) >= 2
    assert "wrong result" not in timing.skipped.values()


@pytest.mark.parametrize("call", CALLS)
def test_a_wrong_result_is_caught(monkeypatch, call):
    def spoiled(right):
        def run(*arguments):
            result = right(*arguments)
            (result[-1] if isinstance(result, list) else result)[-1, -1] += 1
            return result

        return run

    for planned in (bl.plans.Executable, bl.plans.ListProduct):
        monkeypatch.setattr(planned, "run", spoiled(planned.run))
    with pytest.raises(measure.WrongResultError):
        measure.measure(replace(SMALL, call=call), libraries.installed(support.DEVICE), 10**6, 1)


@pytest.mark.deviceless
def test_a_seed_fixes_the_wide_suite():
    assert suites.cases("wide", 1) == suites.cases("wide", 1) != suites.cases("wide", 2)


def test_info(capsys):
    run("info")
    report = capsys.readouterr().out
    assert f"\n{support.DEVICE}: " in report
    assert str(cache.directory()) in report


@pytest.mark.only("cpu")
def test_info_names_the_cure_when_no_device_shows():
    code = "from batchlas import cli; cli.main(['info'])"
    report = support.run_python(code, ONEAPI_DEVICE_SELECTOR="level_zero:gpu")
    assert "no cpu device: install" in report


def test_check_passes_and_can_fail(capsys, monkeypatch):
    run("check", "--device", support.DEVICE)
    assert "none failed" in capsys.readouterr().out
    monkeypatch.setattr(calls, "flatmm", lambda a, w: a @ w.unpack() * 1.1)
    with pytest.raises(SystemExit, match="10 of"):
        run("check", "--device", support.DEVICE)


@pytest.mark.only("cpu")
@pytest.mark.parametrize(
    "atom", [x for x in ATOMS.values() if x.k == 16][::4], ids=lambda x: x.name
)
def test_checks_for_instructions_pass_on_the_emulator(atom):
    like = np.ones((1, 1))
    assert self_test._Tester(like, bl.plan(like, like).device).atom(atom)


def test_tune_and_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BATCHLAS_CACHE_DIR", str(tmp_path))
    run(
        "tune", "--shape", "3,4,5", "--batch", "1e3", "--budget", "0.1s", "--device", support.DEVICE
    )
    assert "tuned" in capsys.readouterr().out
    cache.write(cache.key("a kernel"), b"code")
    (notes := cache.directory() / "notes.txt").write_text("the user's own")
    run("cache", "CLEAR")
    assert capsys.readouterr().out.startswith("0 kernels")
    assert (notes.exists(), len(list(tuning.directory().iterdir()))) == (True, 1)
    run("cache", "clear", "--tuning")
    assert "0 tuning records" in capsys.readouterr().out


@pytest.mark.deviceless
def test_compile_for_nvidia(tmp_path, capsys):
    shape = ["--shape", "8x4096x4096", "--dtype", "BF16"]
    run("compile", "--target", "SM90", *shape, "--flatmm", "-o", tmp_path / "kernel")
    assert "instruction: mma_m16n8k16_bf16" in capsys.readouterr().out
    assert (tmp_path / "kernel").read_bytes().startswith(b"\x7fELF")


@pytest.mark.deviceless
@pytest.mark.parametrize("command", ["info", "check", "bench", "tune", "compile", "cache"])
def test_the_examples_in_the_help_parse(command, capsys):
    with pytest.raises(SystemExit):
        run(command, "--help")
    examples = capsys.readouterr().out.partition("examples:\n")[2].splitlines()
    parsed = [cli.parser().parse_args(x.strip().split("  ")[0].split()[1:]) for x in examples]
    assert {options.command for options in parsed} == {command}


@pytest.mark.deviceless
@pytest.mark.parametrize(
    "shape", ["2x3x4", "2,3,4", "2 X 3 X 4", "(2, 3, 4)", "2*3*4", "2\u00d73\u00d74"]
)
@pytest.mark.parametrize("dtype", ["BF16", " bfloat16 "])
def test_options_as_people_type_them(shape, dtype):
    (case,) = cli.bench.cases_for(
        cli.parser().parse_args(["bench", "--shape", shape, "--dtype", dtype])
    )
    assert (case.m, case.n, case.k, case.dtype) == (2, 3, 4, np.dtype("bfloat16"))


@pytest.mark.deviceless
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--shape", "2x3"),
        ("--shape", "0"),
        ("--dtype", "f7"),
        ("--suite", "huge"),
        ("--batch", "-1"),
        ("--batch", "1,5"),
        ("--json", "/no/such/folder/file"),
    ],
)
def test_bad_options_are_named(option, value, capsys):
    with pytest.raises(SystemExit):
        cli.main(["bench", option, value])
    assert option in capsys.readouterr().err.splitlines()[-1]
