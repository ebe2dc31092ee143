import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.cluster import sealed_namespace
from tests.support.product import ROOT, toy_study


def test_the_contract_and_whole_studies_on_a_real_cluster(tmp_path):
    files = ["tests/backends/test_contract.py", "tests/backends/on_a_cluster.py"]
    # Ray's sockets need a short path.
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home,
        sealed_namespace(Path(home)) as (inside, environment),
    ):
        pytest = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-x",
            "--durations=6",
            f"--basetemp={tmp_path / 'inner'}",
        ]
        done = subprocess.run(
            [*inside, *pytest, *files], cwd=ROOT, env=environment, capture_output=True, text=True
        )
    print(done.stdout, done.stderr)
    assert done.returncode == 0 and "skipped" not in done.stdout


def test_a_cluster_that_is_not_there_is_named_and_the_study_is_kept(workspace):
    workspace.configure(backend={"kind": "ray", "address": "127.0.0.1:1"})
    refused = workspace.hpo("run", workspace.write(toy_study()), status=2)
    assert "backend.address is '127.0.0.1:1'" in refused.stderr
    assert workspace.local().study("toy").state == "queued"
