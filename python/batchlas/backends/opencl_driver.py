"""Sets up the OpenCL CPU driver from PyPI, whose own ICD file holds a placeholder path."""

import contextlib
import importlib.metadata
import os


def register() -> None:
    """Adds the driver to the user's own. It must run before the process first lists devices."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("intel-opencl-rt") or []
        ours = [str(file.locate().resolve()) for file in files if file.name == "libintelocl.so"]  # type: ignore[attr-defined]
        theirs = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(
            filter(None, dict.fromkeys(theirs + ours))
        )


def limit_threads() -> None:
    """Passes the user's limit on to the driver, which reads it when devices are first listed."""
    own = os.environ.get("BATCHLAS_NUM_THREADS", "").strip()
    if own and not (own.isdecimal() and int(own) > 0):
        raise ValueError(f"BATCHLAS_NUM_THREADS must be a positive whole number, not {own!r}")
    # OpenMP's may be a list, of which the first is for the outermost level.
    limit = own or os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0 and (own or "DPCPP_CPU_NUM_CUS" not in os.environ):
        os.environ["DPCPP_CPU_NUM_CUS"] = str(min(int(limit), len(os.sched_getaffinity(0))))


def threads(reported: int) -> int:
    """The driver reports every hardware thread, however few it has been told to use."""
    limit = os.environ.get("DPCPP_CPU_NUM_CUS", "")
    return min(int(limit) or reported, reported) if limit.isdecimal() else reported
