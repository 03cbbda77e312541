import json

import numpy as np
import pytest

import support
from batchlas import calls, cli
from batchlas.bench import measure
from batchlas.bench.cases import LAYOUTS, SUITES


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(measure, "SETTLE_SECONDS", 0)
    quick = ["--megabytes", "1", "--rounds", "1", "--device", support.DEVICE]
    return lambda *arguments: cli.main(["bench", *quick, *map(str, arguments)])


def test_a_run_prints_and_saves_its_results(bench, tmp_path, capsys):
    bench("--shape", "5X6X7", "--dtype", "F32", "--json", tmp_path / "results.json")
    saved = json.loads((tmp_path / "results.json").read_text())
    (row,) = saved["results"]
    assert (saved["format_version"], row["case"]) == (1, "5x6x7 float32")
    assert row["ratio"] == row["seconds"][row["fastest_peer"]] / row["seconds"]["batchlas"]
    assert f"{row['ratio']:.2f}x" in capsys.readouterr().out


def test_every_layout(bench, capsys):
    bench("--suite", "views", "--dtype", "float32")
    assert "head-split" in capsys.readouterr().out
    assert {case.layout for suite in SUITES.values() for case in suite} == set(LAYOUTS)


def test_a_wrong_result_stops_the_run(bench, monkeypatch):
    right = calls.matmul
    monkeypatch.setattr(calls, "matmul", lambda a, b, out: right(b, a, out))
    with pytest.raises(SystemExit, match="wrong"):
        bench("--shape", "4")


@pytest.mark.deviceless
@pytest.mark.parametrize(
    "shape", ["2x3x4", "2,3,4", "2 X 3 X 4", "(2, 3, 4)", "2*3*4", "2\u00d73\u00d74"]
)
@pytest.mark.parametrize("dtype", ["BF16", " bfloat16 "])
def test_options_as_people_type_them(shape, dtype):
    (case,) = cli.cases_for(cli.parser().parse_args(["bench", "--shape", shape, "--dtype", dtype]))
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
    ],
)
def test_bad_options_are_named(option, value, capsys):
    with pytest.raises(SystemExit):
        cli.main(["bench", option, value])
    assert option in capsys.readouterr().err.splitlines()[-1]
