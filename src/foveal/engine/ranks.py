"""The processes that train together. With one process every collective is a plain return."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor

from foveal.core.errors import FovealError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    local_count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is rank 0, the only one that writes."""
        return self.rank == 0

    def sum_(self, values: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work, and all ranks get its result or its error."""
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome[0] = work()
            except FovealError as error:
                outcome[0] = error
        if self.count > 1:
            dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], FovealError):
            raise outcome[0]
        result: T = outcome[0]
        return result


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def ranks_from_environment() -> Ranks:
    if not under_torchrun():
        return Ranks()
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    return Ranks(*(int(os.environ.get(name, default)) for name, default in zip(names, (0, 1, 0, 1), strict=True)))
