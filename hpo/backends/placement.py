"""Decides which card, if any, each of one machine's jobs gets."""

from collections import Counter
from dataclasses import dataclass

from hpo.backends.protocol import WAITING, Needs
from trials.gpus import Card, Inventory

# Beyond this, trials only queue for the card's time.
MOST_TRIALS_PER_GPU = 16
_USABLE_MEMORY = 0.9


@dataclass
class Seat:
    needs: Needs
    card: Card | None
    crowded: bool = False


class Placement:
    def __init__(self, inventory: Inventory, workers: int, most_per_gpu: int | None = None) -> None:
        """Each worker takes a core, so `workers` bounds all jobs together."""
        self.inventory, self._workers, self._most_per_gpu = inventory, workers, most_per_gpu
        self.seats: dict[int, Seat] = {}

    def capacity(self, needs: Needs) -> int:
        if cards := self._roomy(needs):
            return min(self._workers, sum(self._per_card(card, needs) for card in cards))
        return 0 if needs.device == "cuda" else self._workers

    def has_room(self, needs: Needs) -> bool:
        if len(self.seats) >= self._workers:
            return False
        return bool(self._open(needs)) if self._usable(needs).cards else needs.device != "cuda"

    def take(self, job: int, needs: Needs, warm: Counter[str] | None = None) -> Seat:
        """The emptiest card; of equals, the one with most idle workers in `warm`, by UUID."""
        idle = warm or Counter()
        card = min(self._open(needs), key=lambda c: (len(self._on(c)), -idle[c.uuid]), default=None)
        self.seats[job] = seat = Seat(needs, card)
        if card and not needs.alone and len(sharing := self._on(card)) > 1:
            for each in sharing:
                each.crowded = True
        return seat

    def may_begin(self, job: int) -> bool:
        """A job that is to be alone holds its card, and waits for those on it to end."""
        seat = self.seats[job]
        return not (seat.needs.alone and seat.card and len(self._on(seat.card)) > 1)

    def describe(self, needs: Needs) -> str:
        inventory, count = self._usable(needs), self.capacity(needs)
        if inventory.cards:
            names = ", ".join(f"GPU {card.index} ({card.name})" for card in inventory.cards)
            return f"Training {count} at a time on {names}."
        if needs.device == "cuda":
            return f"{WAITING} a GPU: {inventory.why_none}."
        why = f", since {inventory.why_none}" if needs.device == "auto" else ""
        return f"Training {count} at a time on the CPU{why}."

    def _usable(self, needs: Needs) -> Inventory:
        if needs.device == "cpu":
            return Inventory()
        return self.inventory.for_torch() if needs.torch else self.inventory

    def _on(self, card: Card) -> list[Seat]:
        return [seat for seat in self.seats.values() if seat.card and seat.card.uuid == card.uuid]

    def _limit(self, needs: Needs) -> int:
        if needs.alone:
            return 1
        wanted = needs.trials_per_gpu or MOST_TRIALS_PER_GPU
        return min(wanted, self._most_per_gpu or wanted)

    def _per_card(self, card: Card, needs: Needs) -> int:
        fitting = _USABLE_MEMORY * card.free_bytes / max(1, needs.gpu_bytes)
        return max(1, int(min(self._limit(needs), fitting)))

    def _roomy(self, needs: Needs) -> list[Card]:
        """A card that others have filled is used only if all are: the estimate may be too high."""
        cards = self._usable(needs).cards
        return [card for card in cards if card.free_bytes >= needs.gpu_bytes] or list(cards)

    def _open(self, needs: Needs) -> list[Card]:
        return [card for card in self._roomy(needs) if self._admits(card, needs)]

    def _admits(self, card: Card, needs: Needs) -> bool:
        present = [seat.needs for seat in self._on(card)]
        if needs.alone or not present:
            return not any(each.alone for each in present)
        everyone = [*present, needs]
        return (
            len(everyone) <= min(map(self._limit, everyone))
            and sum(each.gpu_bytes for each in everyone) <= _USABLE_MEMORY * card.free_bytes
        )
