"""The selector's answer."""

from dataclasses import dataclass

from ..policy import Policy


@dataclass(frozen=True)
class Choice:
    policy: Policy
    k_batch: int
    reason: str
    #: The model's estimate for one compute unit, by which candidates are ranked.
    cycles: float = 0.0
