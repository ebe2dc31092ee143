"""Decides which GPU, if any, each of one machine's jobs gets."""

from collections import Counter
from dataclasses import dataclass

from hpo.backends.protocol import Needs
from trials.gpus import Gpu, Inventory

_USABLE_MEMORY = 0.9


@dataclass
class Slot:
    needs: Needs
    gpu: Gpu | None
    crowded: bool = False


class Placement:
    def __init__(self, inventory: Inventory, workers: int, most_per_gpu: int | None = None) -> None:
        """Takes `workers` as the bound on all jobs together, since each worker takes a core."""
        self.inventory, self._workers, self._cap = inventory, workers, most_per_gpu
        self.slots: dict[int, Slot] = {}

    def capacity(self, needs: Needs) -> int:
        if gpus := self._roomy(needs):
            return min(self._workers, sum(self._per_gpu(gpu, needs) for gpu in gpus))
        return 0 if needs.device == "cuda" else self._workers

    def has_room(self, needs: Needs) -> bool:
        if len(self.slots) >= self._workers:
            return False
        return bool(self._open(needs)) if self._usable(needs).gpus else needs.device != "cuda"

    def take(self, job: int, needs: Needs, warm: Counter[str] | None = None) -> Slot:
        """Gives a job a slot on the GPU with the fewest jobs, or on the CPU if it can use none.

        A tie goes to the GPU with the most idle workers, which `warm` counts by UUID.
        """
        idle = warm or Counter()
        gpu = min(self._open(needs), key=lambda c: (len(self._on(c)), -idle[c.uuid]), default=None)
        self.slots[job] = slot = Slot(needs, gpu)
        if gpu and not needs.alone and len(sharing := self._on(gpu)) > 1:
            for each in sharing:
                each.crowded = True
        return slot

    def may_begin(self, job: int) -> bool:
        """Says whether a job may begin. One that needs a GPU alone waits for those on it to end."""
        slot = self.slots[job]
        return not (slot.needs.alone and slot.gpu and len(self._on(slot.gpu)) > 1)

    def describe(self, needs: Needs) -> str:
        if needs.device == "cuda" and not (usable := self._usable(needs)).gpus:
            return f"Waiting for a GPU: {usable.why_none}."
        return f"Training {self.capacity(needs)} at a time on {self.devices(needs)}."

    def devices(self, needs: Needs) -> str:
        usable = self._usable(needs)
        why = f", since {usable.why_none}" if needs.device == "auto" else ""
        return ", ".join(f"GPU {gpu.index} ({gpu.name})" for gpu in usable.gpus) or f"the CPU{why}"

    def _usable(self, needs: Needs) -> Inventory:
        if needs.device == "cpu":
            return Inventory()
        return self.inventory.for_torch() if needs.torch else self.inventory

    def _on(self, gpu: Gpu) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.gpu and slot.gpu.uuid == gpu.uuid]

    def _per_gpu(self, gpu: Gpu, needs: Needs) -> int:
        fitting = _USABLE_MEMORY * gpu.free_bytes / max(1, needs.gpu_bytes)
        return max(1, int(min(needs.most_per_gpu(self._cap), fitting)))

    def _roomy(self, needs: Needs) -> list[Gpu]:
        """Returns the usable GPUs that have enough free memory for the job.

        If none has, it returns them all, since the estimate of the job's memory may be too high.
        """
        gpus = self._usable(needs).gpus
        return [gpu for gpu in gpus if gpu.free_bytes >= needs.gpu_bytes] or list(gpus)

    def _open(self, needs: Needs) -> list[Gpu]:
        return [gpu for gpu in self._roomy(needs) if self._admits(gpu, needs)]

    def _admits(self, gpu: Gpu, needs: Needs) -> bool:
        present = [slot.needs for slot in self._on(gpu)]
        if needs.alone or not present:
            return not any(each.alone for each in present)
        everyone = [*present, needs]
        return (
            len(everyone) <= min(each.most_per_gpu(self._cap) for each in everyone)
            and sum(each.gpu_bytes for each in everyone) <= _USABLE_MEMORY * gpu.free_bytes
        )
