"""Runs a trial's steps: eagerly at first, and then each from a recording of its kernels."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import TypeAlias

import torch
from torch import Generator

from trials.rl.capture.tape import Tape
from trials.rl.runtime import works

Step: TypeAlias = Callable[[], None]
"""A step uses only tensors that keep their addresses, and never waits for the device."""

_log = logging.getLogger(__name__)


class EagerSteps:
    def __init__(self, generator: Generator, *, mixed: bool) -> None:
        self._generator, self._mixed = generator, mixed

    def run(self, step: Step) -> None:
        # A cached cast would outlive the weights that it was made from.
        with torch.autocast(
            self._generator.device.type, torch.bfloat16, enabled=self._mixed, cache_enabled=False
        ):
            step()


class RecordedSteps(EagerSteps):
    warm_ups = 1

    def __init__(self, generator: Generator, *, mixed: bool) -> None:
        super().__init__(generator, mixed=mixed)
        self.replays: dict[Step, Step] = {}
        self.refusals: dict[Step, str] = {}
        self._calls: Counter[Step] = Counter()

    def run(self, step: Step) -> None:
        if replay := self.replays.get(step):
            replay()
        elif step in self.refusals or self._calls[step] < self.warm_ups:
            self._calls[step] += 1
            self._eagerly(step)
        else:
            self._record(step)

    def _eagerly(self, step: Step) -> None:
        super().run(step)

    def _record(self, step: Step) -> None:
        """Takes the step once, and puts it among the `replays` or the `refusals`."""
        raise NotImplementedError


class TapedSteps(RecordedSteps):
    def _record(self, step: Step) -> None:
        with Tape() as tape:
            self._eagerly(step)
        if tape.invalid:
            self.refusals[step] = tape.invalid
        else:
            self.replays[step] = tape.replay


class GraphedSteps(RecordedSteps):
    # cuBLAS and autograd set themselves up for a stream on first use, which cannot be captured.
    warm_ups = 3

    def __init__(self, generator: Generator, *, mixed: bool) -> None:
        super().__init__(generator, mixed=mixed)
        self._stream: torch.cuda.Stream | None = None

    def _eagerly(self, step: Step) -> None:
        with self._aside():
            super()._eagerly(step)

    def _record(self, step: Step) -> None:
        try:
            self.replays[step] = self._capture(partial(EagerSteps.run, self, step))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            # Before torch 2.13, only a capture that succeeds lets its generators draw again.
            with suppress(RuntimeError):
                self._capture(self._trifle)
            self.refusals[step] = why = str(error).strip().partition("\n")[0]
            _log.warning(
                "hpo: %s could not be captured, so it runs eagerly: %s", step.__name__, why
            )
        self.run(step)  # Capturing runs no kernel, whether or not it succeeds.

    def _trifle(self) -> None:
        torch.zeros(1, device=self._generator.device)

    def _capture(self, step: Step) -> Step:
        # The warm-ups' memory is of no use to a graph, and none can be freed during its capture.
        torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        # Not `torch.cuda.graph`, which stays on the side stream if the capture fails.
        with self._aside():
            graph.capture_begin()
            try:
                step()
            except BaseException:
                with suppress(RuntimeError):  # It would only repeat that the capture was invalid.
                    graph.capture_end()
                raise
            graph.capture_end()
        # The generator's offsets may have been made within the step, as inference tensors.
        return torch.inference_mode()(graph.replay)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Runs the block on a side stream, since the default stream cannot be captured.

        The two streams wait for each other on the GPU.
        """
        self._stream = self._stream or torch.cuda.Stream()
        main = torch.cuda.current_stream()
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)


@cache
def _can_tape() -> bool:
    def replays() -> bool:
        values = torch.ones(2)
        with Tape() as tape:
            values.add_(values.sum() * 2)
        tape.replay()
        return values.tolist() == [25, 25]

    return works(replays)


def steps_for(generator: Generator, *, mixed: bool, capture: bool) -> EagerSteps:
    recorded = GraphedSteps if generator.device.type == "cuda" else TapedSteps
    capture = capture and (recorded is GraphedSteps or _can_tape())
    return (recorded if capture else EagerSteps)(generator, mixed=mixed)
