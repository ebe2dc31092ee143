"""Stores the latest steps of every environment in one tensor."""

import torch
from torch import Tensor

from trials.environments import Outcome
from trials.maths.returns import Truncation


class Rollout:
    """Holds fields shaped [steps, envs], and states and actions shaped [steps * envs, any]."""

    def __init__(self, steps: int, state: Tensor, actions: Tensor) -> None:
        (envs, size), parts = state.shape, actions[0].numel()
        self.steps, self.size = steps, steps * envs
        self._rows = state.new_zeros((steps, envs, 2 * size + parts + 4))
        self._cursor = state.new_zeros(1, dtype=torch.long)
        *wide, figures = self._rows.split([size, size, parts, 4], dim=2)
        self.states, self.next_states, self.actions = (each.flatten(0, 1) for each in wide)
        self.log_probs, self.rewards, self.terminated, self.continues = figures.unbind(2)

    def add(self, state: Tensor, actions: Tensor, log_probs: Tensor, outcome: Outcome) -> None:
        row = torch.column_stack([state, outcome.next_state, actions, log_probs, *outcome[1:]])
        self._rows.index_copy_(0, self._cursor, row[None])
        self._cursor.add_(1).remainder_(self.steps)

    def truncation(self, next_values: Tensor) -> Truncation:
        return Truncation(self.continues <= 0, next_values)

    def tensors(self) -> dict[str, Tensor]:
        return {"rows": self._rows, "cursor": self._cursor}
