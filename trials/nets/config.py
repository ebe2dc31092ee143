"""Gives types to the parameters that choose a network's parts. It loads no torch."""

from pydantic import BaseModel


class EncoderConfig(BaseModel, frozen=True):
    encoder: str
    norm_type: str
    spectral_norm: bool


class ValueHeadConfig(BaseModel, frozen=True):
    """Holds the parameters of the chosen value head, and leaves those of the other heads at 0."""

    value_head: str
    huber_delta: float = 0
    num_atoms: int = 0
    v_min: float = 0
    v_max: float = 0
    num_quantiles: int = 0
