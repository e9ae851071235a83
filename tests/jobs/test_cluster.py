import json
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from fundus_audit.engine.resources import Resources, WorkerPlan

ROOT = Path(__file__).parents[2]


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def test_cluster_yaml_fits_rays_schema():
    import fundus_audit.engine.cluster  # noqa: F401

    # isort: split
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(config)
    with pytest.raises(Exception, match="max_wokers"):
        validate_config(config | {"max_wokers": 1})


@pytest.mark.parametrize(
    ("cores", "gpus", "training", "plan"),
    [
        (2, 0, False, (2, 0, 1)),
        (2, 0, True, (1, 0, 2)),
        (2, 1, False, (1, 1, 1)),
        (16, 1, False, (1, 1, 1)),
        (32, 2, True, (2, 1, 8)),
    ],
)
def test_the_default_plan_fits_the_machine(cores, gpus, training, plan):
    assert Resources().plan(cores, gpus, cores, False, training) == WorkerPlan(*plan)


def test_the_bare_submit_command_on_a_head_node(launch, wait_for, free_port, eyes, small_model, tmp_path):
    config = {"data": str(eyes), "model": [str(small_model)], "segmenter": ["none"], "methods": "gradcam"}
    (tmp_path / "flags.yaml").write_text(
        yaml.dump(config | {"checks": False, "workers": 1, "out": str(tmp_path / "out")})
    )
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # stops Ray's cloud metadata probe
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:
        env = {"HOME": str(tmp_path), "RAY_TMPDIR": short, "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        env |= {"FUNDUS_AUDIT_CONFIG": str(tmp_path / "flags.yaml"), "RAY_USAGE_STATS_REPORT_URL": "disabled"}
        env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_GRAFANA_HOST": "DISABLED"}
        ports = [
            f"--port={free_port()}",
            f"--dashboard-port={port}",
            f"--dashboard-agent-listen-port={free_port()}",
        ]
        head = launch(
            "ray",
            "start",
            "--head",
            "--block",
            "--node-ip-address=127.0.0.1",
            "--disable-usage-stats",
            *ports,
            env=env,
        )
        assert any("--block" in line for line in head.stdout)
        wait_for(lambda: listening(port))
        job = launch(
            "ray",
            "job",
            "submit",
            "--",
            "python",
            "jobs/explain_all.py",
            env=env | {"RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}"},
        )
        output = job.communicate(timeout=300)[0]
        assert job.returncode == 0, output
    assert json.loads((tmp_path / "out/summary.json").read_bytes())["photographs"]["ok"] == 20


@pytest.mark.slow
def test_a_killed_driver_resumes_with_other_workers_to_the_same_tables(
    launch, wait_for, audit_flags, same_as_unbroken, tmp_path
):
    out = tmp_path / "out"
    job = launch("fundus-audit", *audit_flags, "--out", out, "--workers=1", "--threads=1")
    wait_for(lambda: (out / "parts/000000").exists() or job.poll() is not None)
    os.killpg(job.pid, signal.SIGKILL)
    assert not (out / "images.parquet").exists()
    shutil.copytree(out / "parts/000000", out / "parts/.partial", dirs_exist_ok=True)
    (out / "parts/.partial/scores.parquet").write_bytes(b"PAR1 torn in mid-write")
    job = launch(sys.executable, "jobs/explain_all.py", *audit_flags[1:], "--out", out, "--workers=2")
    output = job.communicate(timeout=300)[0]
    assert job.returncode == 0 and "Resuming after" in output and "1 of 401 photographs failed" in output, (
        output
    )
    same_as_unbroken(out)
