"""Writes a policy as an ONNX graph, by tracing the code that it acts with."""

import logging
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

_OPSET = 18


class _Acting(torch.nn.Module):
    def __init__(self, act: Callable[..., Tensor]) -> None:
        super().__init__()
        self._act = act

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return self._act(*inputs)


def write_graph(act: Callable[..., Tensor], examples: Mapping[str, Tensor], path: Path) -> None:
    """Writes `act`, whose named inputs are like `examples` but may have any number of rows."""
    rows, log = torch.export.Dim("batch"), logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # It names each library that it does not need and cannot find.
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Acting(act).eval(),
                (list(examples.values()),),
                input_names=list(examples),
                output_names=["action"],
                dynamic_shapes=([{0: rows}] * len(examples),),
                opset_version=_OPSET,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold stack traces, with this machine's paths.
    program.save(path, external_data=False)
