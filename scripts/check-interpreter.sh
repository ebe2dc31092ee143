#!/usr/bin/env bash
# Usage: check-interpreter.sh PYTHON
# Tries the committed project beside the torch that PYTHON already has, and changes nothing of it.
# It installs from a wheel and from a git URL, runs the README's first study with each, and then
# runs the trainer's tests, which include the rehearsal of `benchmarks.gpu`.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
given=$("${1:?Give the path of a Python that has torch.}" -c 'import sys; print(sys.executable)')
scratch=$(mktemp -d)
service=
trap '[[ -z $service ]] || kill "$service"; rm -rf "$scratch"' EXIT
cd "$scratch"
unset HPO_DB HPO_HOME PYTHONPATH PYTHONDONTWRITEBYTECODE

packages='import sysconfig; print(sysconfig.get_path("purelib"))'
own_torch='import sys, torch; print("Python", sys.version.split()[0], "with torch", torch.__version__, "in", torch.__path__[0])'
before=$("$given" -c "$own_torch")
echo "$before"
# `--system-site-packages` would pass over PYTHON's own packages, if it is in a virtual environment.
"$given" -m venv env
python=$scratch/env/bin/python
"$given" -c "$packages" >"$("$python" -c "$packages")/given.pth"
git clone --quiet "$root" source
"$python" -m pip wheel --quiet --no-deps --wheel-dir dist ./source

first_study() {
    local port state=
    port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    rm -rf .hpo
    env/bin/hpo serve --port "$port" >serve.log 2>&1 &
    service=$!
    curl -fsS --retry 30 --retry-delay 1 --retry-connrefused "127.0.0.1:$port/v1/studies" >/dev/null 2>&1 \
        -d '{"name": "first", "task": {"kind": "market", "dataset": "nasdaq"}}' || { cat serve.log; exit 1; }
    until [[ $state =~ finished|failed|paused ]]; do
        sleep 5
        state=$(curl -fsS "127.0.0.1:$port/v1/studies/first" |
            "$python" -c 'import json, sys; print(json.load(sys.stdin)["state"])')
    done
    kill "$service" && wait "$service" || true
    service=
    [[ $state == finished ]] || { env/bin/hpo show first; exit 1; }
}

for source in dist/*.whl "git+file://$root"; do
    "$python" -m pip uninstall --quiet --yes rainbow-hpo 2>/dev/null
    "$python" -m pip install --quiet "$source"
    [[ $("$python" -c "$own_torch") == "$before" ]] || { echo "It replaced torch."; exit 1; }
    first_study
    echo "From $source, it ran the first study and left torch alone."
done

"$python" -m pip install --quiet pytest pytest-xdist hypothesis
cd source
"$python" -m pytest --quiet --numprocesses 2 tests/trainer
