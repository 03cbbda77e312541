"""Start-up, exit, forks, and the kernel cache that processes share."""

import os
import signal

import pytest

from batchlas import cache, storage
from support import output_of, run_python, start_python

pytestmark = pytest.mark.only("cpu")

PRODUCT = """
    import batchlas, numpy
    print(batchlas.matmul(numpy.ones((2, 3)), numpy.ones((3, 2))).sum())
"""
WITHOUT_A_COMPILER = """
    from batchlas import _sycl
    _sycl.build = None
"""


@pytest.mark.parametrize("modules", ["dpnp, batchlas", "batchlas, dpnp"])
def test_the_cpu_device_is_found_in_either_import_order(modules):
    code = f"import {modules}; a = dpnp.ones((2, 2)); print(float(batchlas.matmul(a, a).sum()))"
    assert run_python(code) == "8.0"


def test_the_users_own_drivers_stay_visible():
    code = "import batchlas, os; print(os.environ['OCL_ICD_FILENAMES'])"
    theirs, ours = run_python(code, OCL_ICD_FILENAMES="theirs.so").split(":")
    assert (theirs, ours.endswith("libintelocl.so")) == ("theirs.so", True)


def test_no_array_library_is_imported_unasked():
    code = PRODUCT + "    import sys\n"
    code += "    print({'dpnp', 'torch', 'cupy', 'dask', 'jax'} & sys.modules.keys())"
    assert run_python(code).endswith("set()")


def test_no_device():
    code = """
        import batchlas
        try:
            batchlas.matmul([1], [1])
        except RuntimeError as error:
            print(error)
    """
    assert "no SYCL CPU device" in run_python(code, ONEAPI_DEVICE_SELECTOR="level_zero:gpu")


def test_threads_may_all_make_the_first_call():
    code = """
        import batchlas, dpnp, faulthandler, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        faulthandler.dump_traceback_later(120, exit=True)
        a, start = dpnp.ones((40, 40)), threading.Barrier(16)
        batchlas.plan(a, a)
        sys.setswitchinterval(1e-6)

        def product(_):
            start.wait()
            return batchlas.matmul(a, a)

        with ThreadPoolExecutor(16) as pool:
            print({float(x.max()) for x in list(pool.map(product, range(16)))})
    """
    assert run_python(code) == "{40.0}"


def test_a_clean_exit_with_work_in_flight():
    code = """
        import batchlas, dpnp
        for _ in range(5):
            batchlas.matmul(dpnp.ones((1500, 1500)), dpnp.ones((1500, 1500)))
    """
    assert run_python(code) == ""


@pytest.mark.parametrize(
    ("rows", "delay"), [(2, 0.05), (20_000, 3)], ids=["while compiling", "while running"]
)
def test_ctrl_c(tmp_path, rows, delay):
    """Left alone, the long product would run into the time limit."""
    code = f"""
    import batchlas, numpy, os, threading, time
    a = numpy.broadcast_to(numpy.ones(1, "float32"), ({rows}, 250_000))
    batchlas.plan(a, a.T)
    threading.Timer({delay}, os.kill, (os.getpid(), {signal.SIGINT:d})).start()
    try:
        batchlas.matmul(a, a.T)
        time.sleep(60)
    except KeyboardInterrupt:
        print("interrupted")
    """
    assert run_python(code + PRODUCT, BATCHLAS_CACHE_DIR=tmp_path) == "interrupted\n12.0"


def test_memory_stays_flat(request):
    code = f"""
        import batchlas, dpnp, numpy, resource
        host, device = numpy.ones((3, 3)), dpnp.ones((3, 3))
        for calls in (5000, {request.config.getoption("--calls")}):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for i in range(calls):
                batchlas.matmul(host, host, epilogue=lambda x: x * i)
                if i % 4 == 0:
                    batchlas.matmul(device, device)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    assert int(run_python(code)) < 8 << 10


def test_a_forked_child_is_told_to_use_spawn():
    child = """
    import os, sys, warnings
    warnings.simplefilter("ignore")
    sys.stdout.flush()
    if os.fork() == 0:
        for size in (3, 99):
            try:
                batchlas.matmul(numpy.ones((2, size)), numpy.ones((size, 2)))
            except RuntimeError as error:
                print(error, flush=True)
        os._exit(0)
    os.wait()
    """
    assert run_python(PRODUCT + child).count("'spawn'") == 2


def test_multiprocessings_default_workers_can_multiply():
    pool = """
    import multiprocessing
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(batchlas.matmul, (numpy.ones(7), numpy.ones(7))))
    """
    assert run_python(PRODUCT + pool) == "12.0\n7.0"


def test_a_second_process_compiles_nothing(tmp_path):
    assert run_python(PRODUCT, BATCHLAS_CACHE_DIR=tmp_path) == "12.0"
    assert run_python(WITHOUT_A_COMPILER + PRODUCT, BATCHLAS_CACHE_DIR=tmp_path) == "12.0"
    assert (tmp_path / "kernels").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: b"", lambda x: x[:-9] + b"?" * 9]
)
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    run_python(PRODUCT, BATCHLAS_CACHE_DIR=tmp_path)
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert run_python(PRODUCT, BATCHLAS_CACHE_DIR=tmp_path) == "12.0"
    assert run_python(WITHOUT_A_COMPILER + PRODUCT, BATCHLAS_CACHE_DIR=tmp_path) == "12.0"


def test_processes_share_a_cold_cache(tmp_path):
    processes = [start_python(PRODUCT, BATCHLAS_CACHE_DIR=tmp_path) for _ in range(8)]
    assert [output_of(process) for process in processes] == ["12.0"] * 8
    assert len(list((tmp_path / "kernels").iterdir())) == 1


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(PRODUCT, BATCHLAS_CACHE_DIR=tmp_path / "file") == "12.0"


def test_a_process_killed_while_it_writes_leaves_no_entry(tmp_path):
    dies = "\n    import os; os.replace = lambda *_: os.kill(os.getpid(), 9)"
    assert (
        start_python(dies + PRODUCT, BATCHLAS_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1).wait()
        == -9
    )
    (draft,) = (tmp_path / "kernels").iterdir()
    os.utime(draft, (0, 0))
    assert run_python(PRODUCT, BATCHLAS_CACHE_DIR=tmp_path) == "12.0"
    assert [storage.is_draft(x) for x in (tmp_path / "kernels").iterdir()] == [False]


def test_a_full_disk(tmp_path):
    full = """
    from batchlas import storage
    storage.open = lambda descriptor, mode: open("/dev/full", mode)
    """
    assert (
        run_python(full + PRODUCT, BATCHLAS_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1) == "12.0"
    )
    assert not list((tmp_path / "kernels").iterdir())


def test_the_cache_drops_what_was_used_least_recently(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHLAS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    names = list(map(cache.key, range(4)))
    for age, name in enumerate(names[:3]):
        cache.write(name, bytes(1000))
        os.utime(cache.directory() / name, (age, age))
    cache.read(names[0])
    cache.write(names[3], bytes(1000))
    assert [cache.read(name) is not None for name in names] == [True, False, True, True]


def test_an_entry_that_others_could_have_written_is_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHLAS_CACHE_DIR", str(tmp_path))
    cache.write(name := cache.key("source"), b"code")
    assert cache.read(name) == b"code"
    (cache.directory() / name).chmod(0o666)
    assert cache.read(name) is None


def test_a_changed_header_changes_every_key(monkeypatch):
    before = cache.key("source")
    edited = [(name, text + " " * (name == "meta.hpp")) for name, text in cache.headers()]
    monkeypatch.setattr(cache, "headers", lambda: edited)
    monkeypatch.setattr(cache, "_headers_digest", cache._headers_digest.__wrapped__)
    assert before != cache.key("source")


def test_headers_in_the_working_directory_are_ignored(tmp_path):
    (tmp_path / "numeric.hpp").write_text("#error the user's own file")
    code = f"\n    import os; os.chdir({str(tmp_path)!r})" + PRODUCT
    assert run_python(code, BATCHLAS_CACHE_DIR=tmp_path) == "12.0"
