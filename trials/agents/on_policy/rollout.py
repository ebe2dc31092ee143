"""Stores the latest steps of every environment in one tensor."""

import torch
from torch import Tensor

from trials.environments import Outcome
from trials.maths.returns import Truncation


class Rollout:
    """Holds fields shaped [steps, envs], and flat states shaped [steps * envs, state size]."""

    def __init__(self, steps: int, state: Tensor) -> None:
        envs, size = state.shape
        self.steps, self.size = steps, steps * envs
        self._rows = state.new_zeros((steps, envs, 2 * size + 5))
        self._cursor = state.new_zeros(1, dtype=torch.long)
        states, next_states, figures = self._rows.split([size, size, 5], dim=2)
        self.states, self.next_states = states.flatten(0, 1), next_states.flatten(0, 1)
        self.actions, self.log_probs, self.rewards, self.terminated, self._continues = (
            figures.unbind(2)
        )

    def add(self, state: Tensor, actions: Tensor, log_probs: Tensor, outcome: Outcome) -> None:
        row = torch.column_stack([state, outcome.next_state, actions, log_probs, *outcome[1:]])
        self._rows.index_copy_(0, self._cursor, row[None])
        self._cursor.add_(1).remainder_(self.steps)

    def truncation(self, next_values: Tensor) -> Truncation:
        return Truncation(self._continues == 0, next_values)

    def tensors(self) -> dict[str, Tensor]:
        return {"rows": self._rows, "cursor": self._cursor}
