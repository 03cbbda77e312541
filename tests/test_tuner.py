import json
from dataclasses import replace

import numpy as np
import pytest

import batchlas as bl
import support
from batchlas import accuracy, dispatch, selector, trials, tuning
from batchlas.selector.choice import Choice
from batchlas.targets import dense_problem
from support import AVX2, blank, fetched, operand, operands, output_of, placed, start_python

STAGED = bl.RegisterTilePolicy(32, 32, 8, 4, stages=2)
OTHER = bl.RegisterTilePolicy(16, 16, 8, 2)


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "directory", lambda: tmp_path)
    yield
    dispatch.forget_plans()


@pytest.fixture
def contest(monkeypatch):
    """Offers two policies beside the selector's choice, with given times and one of them wrong."""

    def arrange(seconds, wrong=None):
        load = trials.Trials.load

        def loaded(self, choice):
            launch = (lambda: None) if choice.policy == wrong else load(self, choice)
            launch.seconds = seconds.get(choice.policy, 1.0) * 1e-3
            return launch

        def ranked(p, device, k_batch):
            return [selector.choose(p, device), *(Choice(x, 1, "") for x in seconds)]

        monkeypatch.setattr(trials.Trials, "load", loaded)
        monkeypatch.setattr(trials.Trials, "seconds", lambda _, launch: launch.seconds)
        monkeypatch.setattr(selector, "ranked", ranked)

    return arrange


def test_the_winner_is_used_by_later_calls(contest):
    a, b = operands((40,), 9, 10, 11)
    support.check(a, b)
    contest({STAGED: 0.5, OTHER: 0.7})
    assert bl.tune(placed(a), placed(b)).policy == STAGED
    assert support.plan(a[:35], b[:35]).policy == STAGED
    assert support.plan(a[:3], b[:3]).policy != STAGED
    assert support.plan(a, b, policy=OTHER).policy == OTHER
    support.check(a, b)


def test_a_faster_wrong_candidate_is_rejected_even_on_zeros(contest):
    contest({STAGED: 0.1, OTHER: 0.7}, wrong=STAGED)
    zeros = placed(np.zeros((40, 9, 9), "float32"))
    assert bl.tune(zeros, zeros).policy == OTHER


def test_a_gain_within_the_noise_changes_nothing(contest):
    a, b = placed(operands((40,), 9, 10, 11))
    untuned = bl.plan(a, b).policy
    contest({STAGED: 0.99, OTHER: 2})
    assert bl.tune(a, b).policy == untuned


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "int8", "bool"])
def test_right_candidates_pass_on_any_layout(contest, dtype):
    contest({STAGED: 0.5})
    a, b = operands((2, 3), 9, 10, 11, dtype, ("reversed", "transposed"), offset=1)
    assert bl.tune(placed(a), placed(b[0])).policy == STAGED


def test_no_array_is_written():
    a, b = operands((300,), 8, 8, 8)
    out = blank(a.shape, "float32", "sliced")
    arrays = placed([a.copy(), b.copy(), out])
    plan = bl.tune(*arrays, epilogue=np.add, args=(arrays[2],), budget=1)
    assert plan.reason.startswith("tuned")
    assert all(map(np.array_equal, map(fetched, arrays[:2]), (a, b)))
    assert np.isnan(fetched(arrays[2])).all()


def test_packed_weights_and_groups_of_rows():
    a, b = operand((12, 70), "float32"), operand((2, 70, 40), "float32")
    plan = bl.tune(placed(a), w := support.pack(b[0]), budget=1)
    assert accuracy.wrong_elements(a, b[0], fetched(plan(placed(a), w))) == 0
    assert bl.tune(placed(a), placed(b), group_sizes=[5, 7], budget=1).reason.startswith("tuned")


def test_bad_requests_are_named():
    a = placed(np.ones((2, 2)))
    for keywords, cause in [({"budget": 0}, "budget"), ({"policy": STAGED}, "policy")]:
        with pytest.raises(ValueError, match=cause):
            bl.tune(a, a, **keywords)
    with pytest.raises(TypeError, match="lists"):
        bl.tune([a], [a])


@pytest.mark.only("cpu")
def test_two_tuners_at_once_lose_no_record_and_a_third_process_finds_both(tmp_path):
    start = "import batchlas as bl, numpy as np\nx = [np.ones((n, n)) for n in (3, 4)]\n"
    tuners = [
        start_python(f"{start}bl.tune(x[{i}], x[{i}], budget=0.1)", BATCHLAS_CACHE_DIR=tmp_path)
        for i in range(2)
    ]
    assert [output_of(tuner) for tuner in tuners] == ["", ""]
    code = start + "print([bl.plan(a, a).reason[:5] for a in x])"
    assert support.run_python(code, BATCHLAS_CACHE_DIR=tmp_path) == "['tuned', 'tuned']"


VERSION_1 = {
    "format_version": 1,
    "policy": {
        "kind": "RegisterTilePolicy",
        "tile_m": 16,
        "tile_n": 16,
        "tile_k": 8,
        "thread_tile_rows": 2,
    },
    "k_batch": 2,
    "seconds": 0.001,
    "untuned_seconds": 0.002,
}
VERSION_1_NAME = "a9ac5828879327ca5916d0e1868fa23cba8fc2666f332deddac6d3a9fb55f959.json"


@pytest.mark.deviceless
def test_a_record_of_version_1_is_found_and_read(tmp_path):
    (tmp_path / VERSION_1_NAME).write_text(json.dumps(VERSION_1))
    found = tuning.recall(dense_problem(100, 5, 6, 7), AVX2, None)
    assert (found.policy, found.k_batch) == (OTHER, 2)
    assert tuning.recall(dense_problem(100, 5, 6, 7), replace(AVX2, units=4), None) is None


@pytest.mark.deviceless
@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"format',
        json.dumps(VERSION_1 | {"format_version": 99}),
        json.dumps(VERSION_1 | {"policy": {"kind": "exec"}}),
    ],
    ids=["empty", "a list", "truncated", "newer", "no policy"],
)
def test_a_record_that_cannot_be_read_is_reported_and_kept(tmp_path, text):
    (tmp_path / VERSION_1_NAME).write_text(text)
    with pytest.warns(UserWarning, match=VERSION_1_NAME):
        assert tuning.recall(dense_problem(100, 5, 6, 7), AVX2, None) is None
    assert (tmp_path / VERSION_1_NAME).read_text() == text
