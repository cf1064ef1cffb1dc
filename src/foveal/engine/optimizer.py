"""An optimizer whose groups follow the parameters' roles and whose state is keyed by their names."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from foveal.engine import recipe
from foveal.engine.muon import Muon
from foveal.engine.scheduler import Scheduler
from foveal.models.detector import Role

_ORTHOGONAL = Role("head", "weight"), Role("tracker", "weight")


class RoleOptimizer:
    def __init__(self, model: nn.Module, roles: Mapping[str, Role], settings: recipe.Optimizer) -> None:
        self.parameters = dict(model.named_parameters())
        apart = {"backbone": settings.backbone_lr != 1, "offsets": settings.offsets_lr != 1}
        groups: dict[Role, list[nn.Parameter]] = {}
        for name, parameter in self.parameters.items():
            role = roles[name]
            groups.setdefault(role if apart.get(role.part, True) else Role("head", role.kind), []).append(parameter)
        self._roles = list(groups)
        members = [{"params": group, "orthogonal": role in _ORTHOGONAL} for role, group in groups.items()]
        # The fused SGD kernel fails when parameters join later, as they do when a stage unfreezes them.
        self.inner = (
            torch.optim.SGD(members, momentum=settings.momentum, nesterov=True, foreach=True)
            if settings.kind == "sgd"
            else (Muon if settings.kind == "muon" else torch.optim.AdamW)(members, fused=True)
        )

    def schedule(self, scheduler: Scheduler, step: int) -> dict[str, float]:
        """Set every group for this step. Returns the learning rates of those that train, by name."""
        lrs = {}
        for role, group in zip(self._roles, self.inner.param_groups, strict=True):
            settings = scheduler.group_settings(step, role)
            group.update(lr=settings.lr, weight_decay=settings.weight_decay)
            group.update({"betas": (settings.momentum, 0.999)} if "betas" in group else {"momentum": settings.momentum})
            if any(parameter.requires_grad for parameter in group["params"]):
                lrs[role.kind if role.part == "head" else f"{role.part}_{role.kind}"] = settings.lr
        return lrs

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{key}/{name}": value
            for name, parameter in self.parameters.items()
            for key, value in self.inner.state.get(parameter, {}).items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.inner.state.clear()
        for path, value in state.items():
            key, _, name = path.partition("/")
            parameter = self.parameters[name]
            # Fused kernels walk memory in order, so a moment must be laid out like its parameter.
            placed = value.to(parameter.device) if key == "step" else torch.empty_like(parameter).copy_(value)
            self.inner.state[parameter][key] = placed
