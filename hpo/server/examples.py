"""Holds made-up responses for the OpenAPI document, by the name of their schema."""

from typing import Any

_PARAMS = {"learning_rate": 0.0001, "value_head": "c51"}
_METRICS = {"trades": 310, "turnover": 42.5}
_EPOCH = {"score": 0.21, "loss": 3.4, "trades": 310, "active": True, "metrics": _METRICS}

EXAMPLES: dict[str, dict[str, Any]] = {
    "StudyDocument": {
        "name": "nasdaq-daily",
        "state": "running",
        "stage": "search",
        "spec": {"name": "nasdaq-daily", "task": {"kind": "market", "dataset": "nasdaq"}},
        "settings": {"budget": {"trials": 40, "time": None}},
        "trials": {"complete": 4, "pruned": 9, "failed": 1, "running": 2},
        "set_aside": 0,
        "cancelled": 0,
        "best": {
            "number": 6,
            "score": 0.83,
            "params": _PARAMS,
            "complete": True,
            "active": True,
            "metrics": _METRICS,
            "feasible": True,
        },
        "front": None,
        "front_values": None,
        "failures": [],
        "warnings": [],
        "result": None,
        "error": None,
        "message": None,
        "data": None,
        "seconds": 184.2,
        "created": "2026-01-05T21:30:00Z",
        "last_event": 97,
        "owner": "admin",
    },
    "TrialDocument": {
        "number": 11,
        "state": "failed",
        "params": _PARAMS,
        "score": None,
        "attempts": 1,
        "seconds": 4.6,
        "device": "cpu",
        "reason": "dead_gradient",
        "detail": "gradient norm was 0 throughout epoch 2",
        "seed": 3429000891,
        "epochs": [
            _EPOCH | {"epoch": 1, "grad_norm": 0.6},
            _EPOCH | {"epoch": 2, "grad_norm": 0.0},
        ],
        "metrics": _METRICS,
        "feasible": True,
        "warnings": [],
        "user_attrs": {},
        "runs": [],
    },
    "Advice": {"stop": False},
    "Problem": {
        "type": "about:blank",
        "title": "Unprocessable Entity",
        "status": 422,
        "detail": "budget.trails is not a known key. Did you mean 'trials'?",
    },
}
