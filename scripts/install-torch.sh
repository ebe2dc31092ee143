#!/bin/sh
# Usage: install-torch.sh PYTHON [cpu|cuda]
# On Linux, torch's default build brings gigabytes of CUDA libraries. Without a GPU, this takes
# the CPU build: from a wheel that pip already has, or else from PyTorch's own index.
set -eu
python=$1
build=${2:-$(command -v nvidia-smi >/dev/null && nvidia-smi -L >/dev/null 2>&1 && echo cuda || echo cpu)}
torch=torch==2.13.0

if [ "$build" = cuda ] || [ "$(uname)" != Linux ]; then
    "$python" -m pip install --quiet --no-deps "$torch"
elif ! "$python" -m pip install --quiet --no-deps --no-index "$torch" 2>/dev/null; then
    "$python" -m pip install --quiet --no-deps "$torch" \
        --index-url "${TORCH_CPU_INDEX:-https://download.pytorch.org/whl/cpu}"
fi
