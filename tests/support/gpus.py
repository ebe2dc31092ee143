"""A described inventory of GPUs, behind a stand-in for nvidia-smi."""

LISTING = """\
0, GPU-aaaa1111, NVIDIA H100 80GB HBM3, 80000
1, GPU-bbbb2222, NVIDIA T4, 4000
"""


def install_nvidia_smi(folder, listing=LISTING, status=0):
    (program := folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{listing}'\nexit {status}\n")
    program.chmod(0o755)
    return str(folder)
