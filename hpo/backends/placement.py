"""Decides which GPU, if any, each of one machine's jobs gets."""

import math
from collections import Counter
from copy import copy
from dataclasses import dataclass
from itertools import takewhile

from hpo.backends.gpu_health import HealthChecks
from hpo.backends.protocol import Needs
from trials.common.gpus import Gpu, Inventory

CPU = ""
# Trials whose epochs cost within this factor count as alike. A GPU gains most on the large ones.
_ALIKE = 4
_MOST_KEPT = 10_000
_USABLE_MEMORY = 0.9

Sort = tuple[str, int]


def sort_of(needs: Needs) -> Sort:
    return needs.study, round(math.log(max(needs.epoch_operations, 1), _ALIKE))


class Speeds:
    """Takes a device as a GPU's UUID, or as `CPU`."""

    def __init__(self) -> None:
        self._seconds: dict[tuple[Sort, str], float] = {}

    def note(self, needs: Needs, device: str, seconds: float, sharers: int) -> None:
        """Records an epoch that took `seconds`, while `sharers` trials were on the device."""
        if len(self._seconds) > _MOST_KEPT:
            self._seconds.clear()
        self._seconds[sort_of(needs), device] = seconds / sharers / max(needs.epoch_operations, 1)

    def expected(self, needs: Needs, device: str, sharers: int) -> float | None:
        """Returns the seconds for one operation, or None before any measurement.

        Processes take turns on a GPU. Where they overlap, as under MPS, each measurement shows
        that, and makes room for more.
        """
        alone = self._seconds.get((sort_of(needs), device))
        return None if alone is None else alone * sharers


@dataclass
class Slot:
    needs: Needs
    gpu: Gpu | None
    crowded: bool = False


class Placement:
    def __init__(
        self,
        inventory: Inventory,
        workers: int,
        most_per_gpu: int | None = None,
        health: HealthChecks | None = None,
        presumed_per_gpu: int = 1,
    ) -> None:
        """Takes `workers` as the bound on all jobs together, since each worker takes a core."""
        self._presumed_per_gpu = presumed_per_gpu
        self.function_uses_gpu: bool | None = None
        """None until the caller's function has been seen at work."""
        self.inventory, self._workers, self._cap = inventory, workers, most_per_gpu
        self.slots: dict[int, Slot] = {}
        self.health, self._speeds = health or HealthChecks(), Speeds()

    def capacity(self, needs: Needs) -> int:
        if (gpus := self._roomy(needs)) and not needs.either:
            return min(self._workers, sum(self._per_gpu(gpu, needs) for gpu in gpus))
        return 0 if needs.device == "cuda" else self._workers

    def has_room(self, needs: Needs, without: int | None = None) -> bool:
        if without is not None:
            rest = copy(self)
            rest.slots = {job: slot for job, slot in self.slots.items() if job != without}
            return rest.has_room(needs)
        if len(self.slots) >= self._workers or self._unproven(needs):
            return False
        if needs.either or not self._usable(needs).gpus:
            return needs.device != "cuda"
        return bool(self._open(needs))

    def await_health_checks(self, needs: Needs) -> None:
        if self._unproven(needs):
            self.health.wait()

    def take(self, job: int, needs: Needs, warm: Counter[str] | None = None) -> Slot:
        """Gives a job a slot on the GPU with the fewest jobs, or on the CPU.

        A tie goes to the GPU with the most idle workers, which `warm` counts by UUID.
        """
        idle = warm or Counter()
        # A trial may be larger than the one that room was asked for. It then waits on a GPU.
        gpus = self._open(needs) or ([] if needs.either else self._roomy(needs))
        gpus.sort(key=lambda gpu: (len(self._on(gpu)), -idle[gpu.uuid]))
        gpu = self._fastest(gpus, needs) if needs.either else next(iter(gpus), None)
        self.slots[job] = slot = Slot(needs, gpu)
        if gpu and not needs.alone and len(sharing := self._on(gpu)) > 1:
            for each in sharing:
                each.crowded = True
        return slot

    def timed(self, job: int, seconds: float) -> None:
        """Takes note of how long one of the job's epochs took."""
        slot = self.slots[job]
        device, sharers = (slot.gpu.uuid, len(self._on(slot.gpu))) if slot.gpu else (CPU, 1)
        self._speeds.note(slot.needs, device, seconds, sharers)

    def may_begin(self, job: int) -> bool:
        """Says whether a job may begin, or must wait for some that came to its GPU before it."""
        if not (gpu := (slot := self.slots[job]).gpu):
            return True
        earlier = list(takewhile(lambda each: each is not slot, self._on(gpu)))
        return not earlier or self._fit(gpu, [each.needs for each in (*earlier, slot)])

    def spare_bytes(self, gpu: Gpu) -> float:
        return _USABLE_MEMORY * gpu.free_bytes - sum(each.needs.gpu_bytes for each in self._on(gpu))

    def refusal(self, needs: Needs) -> str:
        """Returns why a job that must have a GPU can have none, or else nothing."""
        usable = self._usable(needs)
        return usable.why_none if needs.device == "cuda" and not usable.gpus else ""

    def describe(self, needs: Needs) -> str:
        if why := self.refusal(needs):
            return f"Waiting for a GPU: {why}."
        if where := ", ".join(gpu.label for gpu in self._roomy(needs)):
            where += " and the CPU, each where it is faster" * needs.either
        return f"Training {self.capacity(needs)} at a time on {where or self.why_cpu(needs)}."

    def why_cpu(self, needs: Needs) -> str:
        why = self._usable(needs).why_none or "no GPU has enough free memory"
        return f"the CPU, since {why}" if needs.device == "auto" else "the CPU"

    def _fastest(self, gpus: list[Gpu], needs: Needs) -> Gpu | None:
        """Chooses among these GPUs and the CPU. Each is first tried once on this sort of job."""
        expected = {CPU: self._speeds.expected(needs, CPU, 1)} | {
            gpu.uuid: self._speeds.expected(needs, gpu.uuid, len(self._on(gpu)) + 1) for gpu in gpus
        }
        alike = [slot for slot in self.slots.values() if sort_of(slot.needs) == sort_of(needs)]
        tried = {slot.gpu.uuid if slot.gpu else CPU for slot in alike}

        def rank(gpu: Gpu | None) -> tuple[bool, float]:
            device = gpu.uuid if gpu else CPU
            seconds = expected[device]
            if seconds is not None:
                return True, seconds
            return device in tried, 0.0 if gpu else math.inf  # Until then, a GPU is presumed best.

        return min([*gpus, None], key=rank)

    def _unproven(self, needs: Needs) -> bool:
        ours = needs.torch and needs.device != "cpu"
        return ours and self.health.pending(self.inventory.for_torch().gpus)

    def _usable(self, needs: Needs) -> Inventory:
        if needs.device == "cpu":
            return Inventory()
        return (
            self.inventory.for_torch().without(self.health.fault) if needs.torch else self.inventory
        )

    def _on(self, gpu: Gpu) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.gpu and slot.gpu.uuid == gpu.uuid]

    def _per_gpu(self, gpu: Gpu, needs: Needs) -> int:
        fitting = _USABLE_MEMORY * gpu.free_bytes / max(1, needs.gpu_bytes)
        return max(1, int(min(self._most_on(gpu, needs), fitting)))

    def _most_on(self, gpu: Gpu, needs: Needs) -> int:
        if not needs.presumed or needs.alone:
            most = needs.most_per_gpu(self._cap)
        elif needs.device == "auto" and self.function_uses_gpu is False:
            return self._workers  # It still sees a GPU, in case a later trial wants one.
        else:
            most = min(self._presumed_per_gpu, self._cap or self._workers)
        return 1 if gpu.exclusive else most

    def _roomy(self, needs: Needs) -> list[Gpu]:
        """Returns the usable GPUs that have enough free memory for the job.

        If none has, a job that needs one gets them all, since the estimate may be too high.
        """
        gpus = self._usable(needs).gpus
        roomy = [gpu for gpu in gpus if gpu.free_bytes >= needs.gpu_bytes]
        return roomy if roomy or needs.either else list(gpus)

    def _open(self, needs: Needs) -> list[Gpu]:
        return [gpu for gpu in self._roomy(needs) if self._admits(gpu, needs)]

    def _admits(self, gpu: Gpu, needs: Needs) -> bool:
        present = [slot.needs for slot in self._on(gpu)]
        if needs.alone or not present:
            return not any(each.alone for each in present)
        return self._fit(gpu, [*present, needs])

    def _fit(self, gpu: Gpu, everyone: list[Needs]) -> bool:
        return (
            len(everyone) <= min(self._most_on(gpu, each) for each in everyone)
            and sum(each.gpu_bytes for each in everyone) <= _USABLE_MEMORY * gpu.free_bytes
        )
