"""Finds this machine's NVIDIA GPUs, and which of them our torch can use."""
