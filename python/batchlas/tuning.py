"""Saved tuning: one JSON file for each device and problem, so that no writer undoes another."""

import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

from . import program, storage
from .arithmetic import next_power_of_two
from .device import Device
from .policy import policy_from_fields, policy_to_fields
from .problem import Problem
from .selector.choice import Choice

FORMAT_VERSION = 1


def directory() -> Path:
    return storage.root() / "tuning"


def _subject(p: Problem, device: Device, k_batch: int | None) -> dict[str, Any]:
    """What a record is for. Its digest names the file, so a change here needs a migration."""
    p = p.simplified()
    packing = p.packing
    return {
        "device": [device.name, device.arch, device.units, device.vector_bytes],
        "mnk": [p.m, p.n, p.k],
        "batch": [next_power_of_two(extent) for extent in p.batch],
        "value": p.value.name + " tf32" * p.allow_tf32,
        "tensors": [
            [x.dtype.name, x.row, x.col, x.batch[-1], x.alignment(*x.batch)] for x in p.tensors
        ],
        "packing": packing and [str(packing.scale_dtype), packing.group_size, p.sums],
        "groups": p.ragged and p.ragged.count,
        "k_batch": k_batch,
    }


def _path(subject: dict[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(subject, sort_keys=True).encode()).hexdigest()
    return directory() / f"{digest}.json"


def save(
    p: Problem, device: Device, k_batch: int | None, best: Choice, seconds: float, untuned: float
) -> None:
    subject = _subject(p, device, k_batch)
    record = {
        "format_version": FORMAT_VERSION,
        "subject": subject,
        "policy": policy_to_fields(best.policy),
        "k_batch": best.k_batch,
        "seconds": seconds,
        "untuned_seconds": untuned,
    }
    storage.write(_path(subject), json.dumps(record).encode() + b"\n")


def recall(p: Problem, device: Device, k_batch: int | None) -> Choice | None:
    path = _path(_subject(p, device, k_batch))
    try:
        choice = _parsed(json.loads(path.read_bytes()))
    except OSError:
        return None
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        warnings.warn(f"the saved tuning in {path} is not used: {error!r}", stacklevel=2)
        return None
    try:
        program.build(p, choice.policy, choice.k_batch, device)
    except ValueError:  # it was tuned on a neighbouring batch size, and does not suit this one
        return None
    return choice


def _parsed(record: dict[str, Any]) -> Choice:
    if record["format_version"] != FORMAT_VERSION:
        raise ValueError(f"format version {record['format_version']} needs a newer batchlas")
    seconds, k_batch = record["seconds"], program.checked_k_batch(record["k_batch"])
    reason = (
        f"tuned: it took {seconds * 1e3:.3g} ms, and was "
        f"{record['untuned_seconds'] / seconds:.2f}x as fast as the selector's choice"
    )
    return Choice(policy_from_fields(record["policy"]), k_batch or 1, reason)
