#!/bin/sh
# Usage: install-torch.sh PYTHON [cpu|cuda|cu126]
# On Linux, torch's default build is for CUDA 13, and brings gigabytes of libraries. It needs driver
# 580 and compute capability 7.5. cu126 serves drivers from 525, and capabilities from 5.0 to 9.x.
# Without a GPU that either serves, this takes the CPU build: from a wheel that pip already has, or
# else from PyTorch's own index.
set -eu
python=$1
torch=torch==2.13.0

suitable_build() {
    nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | awk -F, '
        $1 + 0 >= 525 && $2 + 0 >= 5 && $2 + 0 < 10 {
            usable = 1
            if ($1 + 0 < 580 || $2 + 0 < 7.5) old = 1
        }
        $2 + 0 >= 10 {  # cu126 has no kernels for Blackwell.
            usable = 1
            if ($1 + 0 >= 580) new = 1
            else print "A Blackwell GPU needs driver 580, and this one is " $1 "." >"/dev/stderr"
        }
        END { print !usable ? "cpu" : old && !new ? "cu126" : "cuda" }'
}
build=${2:-$(suitable_build)}

# pip would keep an unsuitable build, since its version is the same.
case "$build:$("$python" -m pip show torch 2>/dev/null | sed -n 's/^Version: //p')" in
    *: | cu126:*+cu126 | cuda:*+cu13*) replace= ;;
    cu126:* | cuda:*+*) replace=--force-reinstall ;;
    *) replace= ;;
esac

install() {
    "$python" -m pip install --quiet $replace --no-deps "$@"
}

if [ "$build" = cuda ] || [ "$(uname)" != Linux ]; then
    install "$torch"
elif [ "$build" = cu126 ]; then
    install "$torch" --index-url "${TORCH_CU126_INDEX:-https://download.pytorch.org/whl/cu126}"
elif ! install --no-index "$torch" 2>/dev/null; then
    install "$torch" --index-url "${TORCH_CPU_INDEX:-https://download.pytorch.org/whl/cpu}"
fi
