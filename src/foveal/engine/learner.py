"""One update: forward and backward over a window of batches, then a step, unless something is not finite."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any, Generic, NamedTuple

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from foveal.core.errors import FovealError, first_line
from foveal.core.messages import warn
from foveal.core.seeds import Stream, generator
from foveal.engine.ema import ModelEma, running_statistics
from foveal.engine.optimizer import RoleOptimizer
from foveal.engine.ranks import Ranks
from foveal.engine.recipe import BaseRecipe, BaseStage
from foveal.engine.scheduler import Scheduler
from foveal.engine.task import B, StageSetup, Task
from foveal.models.devices import to_device, typed_memory_errors


class Outcome(NamedTuple):
    """What an update came to. It is the same on every rank."""

    losses: dict[str, float]
    lrs: dict[str, float]
    gradient_norm: float
    branch_norms: dict[str, float]
    """The detector's and the tracker's, of those that train."""
    applied: bool
    routine: bool
    """Whether a skip was only the fp16 scaler finding its range."""
    votes: list[bool]
    """Whether any rank cast each vote."""


class _TaskLosses(nn.Module, Generic[B]):
    """The module that DDP wraps: the task's whole loss computation."""

    def __init__(self, task: Task[Any, B], terms: Sequence[str] = ()) -> None:
        super().__init__()
        self.model, self.losses, self.terms = task.model, task.losses, terms

    def forward(self, batch: B) -> tuple[Tensor, Tensor]:
        """The (T,) totals and counts of the terms that are on."""
        losses = self.losses(batch)
        totals = torch.stack([losses[term].total.float() for term in self.terms])
        return totals, torch.stack([losses[term].count.detach().float() for term in self.terms])


class Learner(Generic[B]):
    """Owns all that an update changes: the weights, their EMA, the optimizer and the loss scaler."""

    def __init__(self, task: Task[Any, B], recipe: BaseRecipe, seed: int, ranks: Ranks, dtype: torch.dtype) -> None:
        self.task, self.recipe, self.seed, self.ranks = task, recipe, seed, ranks
        self.device = next(task.model.parameters()).device
        self.ema = ModelEma(task.model)
        if ranks.count > 1 and self.device.type == "cuda":
            convert_sync_batchnorm(task.model)  # torch's own would drop the activations that timm's norms carry
        if recipe.compile:
            task.model.compile()  # Copies, such as the one that predicts, are not compiled.
        self.optimizer = RoleOptimizer(task.model, task.roles(), recipe.optimizer)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        self.parts = 1
        """Pieces that a rank's batch is cut into, to fit in memory."""
        self._network: nn.Module = _TaskLosses(task)
        self._samples = recipe.batch // ranks.count
        self._weights: dict[str, float] = {}
        self._buffers: list[Tensor] = []
        self._branches: dict[str, list[Tensor]] = {}

    def enter(self, stage: BaseStage) -> StageSetup:
        setup = self.task.enter(stage)
        self.ema.follow_stage()
        self._samples = self.recipe.batch_in(stage, self.ranks.count) // self.ranks.count
        self.parts = min(self.parts, self._samples)
        weights = {term: stage.losses.get(term, weight) for term, weight in setup.loss_weights.items()}
        self._weights = {term: weight for term, weight in weights.items() if weight}
        self._buffers = running_statistics(self.task.model)
        self._network = _TaskLosses(self.task, list(self._weights))
        self._branches, roles = {}, self.task.roles()
        for name, parameter in self.task.model.named_parameters():
            if parameter.requires_grad:
                self._branches.setdefault(roles[name].branch, []).append(parameter)
        return setup

    def distribute(self, largest_batch: B) -> None:
        """Join the other ranks for the stage that was just entered. The batch is only tried, and changes nothing."""
        before = [buffer.clone() for buffer in self._buffers]
        # Ranks that train together cannot recover from running out of memory, so each first tries alone.
        while None in (trials := self.ranks.gather(self._count_unreached(largest_batch))):
            self._undo(before)
            self._split_further(self._samples)
        self._undo(before)
        network = self._network = DistributedDataParallel(self._network, find_unused_parameters=any(trials))
        network.broadcast_buffers = False  # They are averaged instead. The argument's name varies with torch's version.
        # DDP regroups the gradients after its first pass, and so sums them in another order. Were that pass a real
        # step, a resumed run would round differently from an unbroken one.
        self._try_backward([largest_batch], 0)
        self._undo(before)

    def update(self, batches: Sequence[B], scheduler: Scheduler, step: int, number: int, votes: list[bool]) -> Outcome:
        """Update `number` (from 1), on the batches of `step` and those after it. Votes ride on its one collective."""
        before = [buffer.clone() for buffer in self._buffers]
        while (losses := self._try_backward(batches, step)) is None:
            self._undo(before)
            self._split_further(len(batches[0]))
        self.scaler.unscale_(self.optimizer.inner)
        gradients = ([own.grad for own in branch if own.grad is not None] for branch in self._branches.values())
        norms = torch.stack([nn.utils.get_total_norm(branch).to(self.device) for branch in gradients])
        # The one moment of an update at which the host waits for the device.
        figures = torch.cat([self._agree(losses, votes), norms]).tolist()
        figures, branch_norms = figures[: -len(norms)], dict(zip(self._branches, figures[-len(norms) :], strict=True))
        gradient_norm = math.hypot(*branch_norms.values())
        terms = dict(zip(self._weights, figures, strict=False))
        finite_losses = all(map(math.isfinite, figures))
        applied = finite_losses and math.isfinite(gradient_norm)
        lrs = self.optimizer.schedule(scheduler, step)
        if applied:
            for (branch, parameters), norm in zip(self._branches.items(), norms, strict=True):
                if (max_grad_norm := self.recipe.optimizer.max_grad_norm) and branch_norms[branch] > max_grad_norm:
                    nn.utils.clip_grads_with_norm_(parameters, max_grad_norm, norm)
            self.optimizer.inner.step()
            self.ema.update(scheduler.ema_decay(number))
        routine = not applied and finite_losses and self.scaler.is_enabled() and self.scaler.get_scale() > 1
        # A loss that is not finite says nothing about the scale.
        self.scaler.update(None if finite_losses else self.scaler.get_scale())
        self._undo(None if applied else before)
        cast = figures[len(terms) : len(terms) + len(votes)]
        return Outcome(terms, lrs, gradient_norm, branch_norms, applied, routine, [share > 0 for share in cast])

    def state_dict(self) -> dict[str, Tensor]:
        sections = {
            "model": self.task.model.state_dict(),
            "average": self.ema.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": {key: torch.tensor(value) for key, value in self.scaler.state_dict().items()},
        }
        return {f"{section}/{name}": tensor for section, part in sections.items() for name, tensor in part.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        def section(name: str) -> dict[str, Tensor]:
            return {key.partition("/")[2]: tensor for key, tensor in state.items() if key.startswith(f"{name}/")}

        self.task.model.load_state_dict(section("model"))
        self.ema.model.load_state_dict(section("average") or section("model"))
        self.optimizer.load_state_dict(section("optimizer"))
        if scaler := section("scaler"):
            self.scaler.load_state_dict({key: tensor.item() for key, tensor in scaler.items()})

    def _try_backward(self, batches: Sequence[B], step: int) -> Tensor | None:
        """Accumulate the window's gradients. Returns this rank's loss terms, or None if memory ran out."""
        try:
            with typed_memory_errors():
                return self._backward(batches, step)
        except torch.OutOfMemoryError as error:
            if self.ranks.count > 1:
                remedy = "Resume with more devices, so that each holds less of the batch."
                raise FovealError(f"{self.device} ran out of memory at step {step}", remedy) from error
            return None
        except RuntimeError as error:
            if not self.recipe.compile or not isinstance(error, torch._dynamo.exc.TorchDynamoException):
                raise
            remedy = "It needs a C++ compiler. Install one and resume, or train without compile=true."
            raise FovealError(f"torch.compile failed ({first_line(error)})", remedy) from error

    def _backward(self, batches: Sequence[B], step: int) -> Tensor:
        weights = to_device(torch.tensor(list(self._weights.values())), self.device)
        boost = self.recipe.batch * len(batches) if self.recipe.optimizer.sum_over_images else 1
        window = torch.zeros_like(weights)
        for offset, batch in enumerate(batches):
            seed = int(generator(self.seed, Stream.NETWORK, step + offset, self.ranks.rank).integers(1 << 62))
            parts = [batch[part :: self.parts] for part in range(self.parts)]
            whole = self._count(parts, seed) if len(parts) > 1 else None
            torch.manual_seed(seed)
            for part in parts:
                syncs = offset == len(batches) - 1 and part is parts[-1]
                network = self._network
                with network.no_sync() if isinstance(network, DistributedDataParallel) and not syncs else nullcontext():
                    totals, counts = network(part)
                    counts = self.ranks.sum_(counts) if whole is None else whole
                    # DDP averages gradients over ranks, so each rank's share is scaled up by their number.
                    terms = weights * totals * self.ranks.count / counts.clamp(min=1) / len(batches)
                    self.scaler.scale(terms.sum() * boost).backward()
                window += terms.detach()
        return window

    @torch.no_grad()
    def _count(self, parts: Sequence[B], seed: int) -> Tensor:
        """The (T,) normalisers of a split batch. They depend on the predictions, so they take a pass of their own."""
        before, network = [buffer.clone() for buffer in self._buffers], _TaskLosses(self.task, list(self._weights))
        torch.manual_seed(seed)
        counts = torch.stack([network(part)[1] for part in parts]).sum(dim=0)
        if before:
            torch._foreach_copy_(self._buffers, before)
        return self.ranks.sum_(counts)

    def _agree(self, losses: Tensor, votes: list[bool]) -> Tensor:
        """The means over ranks of the losses, the votes, and a sum that is finite only if the norm statistics are.

        The statistics are averaged in the same collective, so that all ranks hold, evaluate and save the same model.
        """
        statistics = [buffer for buffer in self._buffers if buffer.is_floating_point()]
        cast = to_device(torch.tensor(votes, dtype=losses.dtype), self.device)
        packed = self.ranks.sum_(torch.cat([losses, cast, *(buffer.flatten() for buffer in statistics)]))
        figures, means = (packed / self.ranks.count).tensor_split([len(losses) + len(votes)])
        if self.ranks.count > 1:
            for buffer, mean in zip(statistics, means.split([buffer.numel() for buffer in statistics]), strict=True):
                buffer.copy_(mean.view_as(buffer))
        return torch.cat([figures, (means * 0).sum()[None]])

    def _undo(self, buffers: list[Tensor] | None) -> None:
        """Clear the gradients, and put back the norm statistics if they are given."""
        self.optimizer.inner.zero_grad()
        if buffers:
            torch._foreach_copy_(self._buffers, buffers)

    def _split_further(self, samples: int) -> None:
        if self.parts >= samples:
            remedy = "Free the device, or train with a lower --size or a smaller model."
            raise FovealError(f"one sample does not fit in the memory of {self.device}", remedy)
        self.parts = min(samples, 2 * self.parts)
        warn(
            f"A batch does not fit in the memory of {self.device}: it is now split into {self.parts} accumulated parts."
        )

    def _count_unreached(self, batch: B) -> int | None:
        """How many trainable parameters no loss term reaches, or None if the batch does not fit in memory."""
        model, unreached = self.task.model, None
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # In training mode these would wait for ranks that have already run out of memory.
        synced = [norm for norm in model.modules() if isinstance(norm, nn.SyncBatchNorm) and norm.training]
        for norm in synced:
            norm.eval()
        with suppress(torch.OutOfMemoryError):
            # Room for what a real step adds: DDP's buckets and the optimizer's moments.
            reserve = [torch.empty_like(parameter) for parameter in trained for _ in range(3)]
            self._network(batch[:: self.parts])[0].sum().backward()
            del reserve
            unreached = sum(parameter.grad is None for parameter in trained)
        for norm in synced:
            norm.train()
        return unreached
