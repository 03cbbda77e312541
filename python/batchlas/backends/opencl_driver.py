"""Makes the OpenCL CPU driver from PyPI visible: its own ICD file holds a placeholder path."""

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
