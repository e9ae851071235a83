"""Faults, several machines, object storage and sweeps. Each takes a minute or so."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pytest

pytestmark = pytest.mark.slow


def finish(job, seconds=900):
    output = job.communicate(timeout=seconds)[0]
    assert job.returncode == 0, output
    return output


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def own_worker(job, title):
    """One of this job's own Ray workers, by its process title."""
    for child in psutil.Process(job.pid).children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(child.cmdline()[:1]):
                return child
    return None


def test_a_killed_actor_loses_nothing(launch, wait_for, audit_flags, same_as_unbroken, tmp_path):
    job = launch("fundus-audit", *audit_flags, "--out", tmp_path / "out")
    wait_for((tmp_path / "out/parts/000004").exists)
    wait_for(lambda: own_worker(job, "MapWorker")).kill()
    assert "keep dying" not in finish(job)  # The pool went on at its full size.
    same_as_unbroken(tmp_path / "out")


def test_two_gpu_nodes_both_work_and_one_may_die(launch, audit_flags, same_as_unbroken, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # stops Ray's cloud metadata probe
    code = f"""
        import os, threading, time
        from pathlib import Path
        import fundus_audit.engine.cluster
        import ray
        from ray.cluster_utils import Cluster
        from fundus_audit.cli import main
        from fundus_audit.engine.cluster.streaming import ClusterWorkers
        from fundus_audit.engine.stages import Stages
        from fundus_audit.engine.resources import WorkerPlan

        cluster = Cluster(True, head_node_args=dict(num_cpus=2, num_gpus=1, include_dashboard=False))
        second = cluster.add_node(num_cpus=1, num_gpus=1)
        ray.init(cluster.address)
        here = ray.get_runtime_context
        where = lambda device: lambda batch: time.sleep(0.5) or [here().get_node_id()] * len(batch)
        stages = Stages(lambda item: (item, None), where, lambda _, node: node)
        print("nodes", len(set(dict(ClusterWorkers(WorkerPlan(2, 1, 1)).stream(range(24), stages)).values())))

        def kill():
            while not Path("{tmp_path}/out/parts/000000").exists():
                time.sleep(0.05)
            cluster.remove_node(second, allow_graceful=False)
            print("killed a node")

        threading.Thread(target=kill).start()
        main({[*audit_flags, f"--out={tmp_path}/out"]})
        ray.shutdown()
        cluster.shutdown()
    """
    output = finish(
        launch(
            sys.executable,
            "-c",
            textwrap.dedent(code),
            env={"HOME": str(tmp_path), "RAY_AUTH_MODE": "disabled"},
        )
    )
    assert "nodes 2" in output and "2 workers of 1 GPU" in output and "killed a node" in output
    same_as_unbroken(tmp_path / "out")


def test_a_node_that_dies_in_mid_batch_is_not_waited_for(launch, tmp_path):
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    code = f"""
        import threading, time
        from pathlib import Path
        import fundus_audit.engine.cluster
        import ray
        from ray.cluster_utils import Cluster
        from fundus_audit.engine.cluster.streaming import ClusterWorkers
        from fundus_audit.engine.stages import Stages
        from fundus_audit.engine.resources import WorkerPlan

        cluster = Cluster(True, head_node_args=dict(num_cpus=2, num_gpus=1, include_dashboard=False))
        second = cluster.add_node(num_cpus=1, num_gpus=1)
        ray.init(cluster.address)
        doomed, busy, flowing = second.node_id, Path("{tmp_path}/busy"), Path("{tmp_path}/flowing")

        def infer(batch, calls=[]):
            calls.append(batch)
            if ray.get_runtime_context().get_node_id() == doomed and len(calls) == 3:
                busy.touch()
                time.sleep(600)
            time.sleep(0 if busy.exists() else 1)
            while 23 in batch and not flowing.exists():  # As in a long job, the other GPU never falls idle.
                time.sleep(0.05)
            return [(item, bytes(2**20)) for item in batch]  # so large that it is lost with its node

        def score(_, output):
            time.sleep(0 if busy.exists() else 4)
            return -output[0]

        def kill():
            while not busy.exists():
                time.sleep(0.05)
            cluster.remove_node(second, allow_graceful=False)

        threading.Thread(target=kill, daemon=True).start()
        stages = Stages(lambda item: (item, None), lambda device: infer, score)
        found = {{}}
        for item, result in ClusterWorkers(WorkerPlan(2, 1, 1)).stream(range(24), stages):
            found[item] = result
            if len(found) == 16:
                flowing.touch()
        assert busy.exists() and found == {{item: -item for item in range(24)}}, found
        ray.shutdown()
        cluster.shutdown()
    """
    environment = {"HOME": str(tmp_path), "RAY_AUTH_MODE": "disabled"}
    finish(launch(sys.executable, "-c", textwrap.dedent(code), env=environment), seconds=120)


def test_a_full_disk_stops_the_job_and_a_rerun_finishes_it(launch, audit_flags, same_as_unbroken, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a private mount namespace for a small disk")
    (tmp_path / "disk").mkdir()
    script = """
        disk=$1; shift
        mount -t tmpfs -o size=400k tmpfs $disk
        "$@" --out $disk/out && exit 9
        mount -o remount,size=64m $disk
        "$@" --out $disk/out && cp -r $disk/out $disk/..
    """
    env = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    output = finish(
        launch(
            "unshare",
            "-rm",
            "bash",
            "-c",
            script,
            "-",
            tmp_path / "disk",
            "fundus-audit",
            *audit_flags,
            env=env,
        )
    )
    assert "the disk is full" in output and "Traceback" not in output
    same_as_unbroken(tmp_path / "out")


def test_results_outlast_the_tracking_server_and_are_logged_later(
    launch, wait_for, free_port, audit_flags, same_as_unbroken, tmp_path
):
    from mlflow import MlflowClient

    port = free_port()
    env = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}

    def serve():
        server = launch(
            "bash",
            "mlflow/serve.sh",
            tmp_path / "db",
            tmp_path / "artifacts",
            port,
            stdout=subprocess.DEVNULL,
        )
        wait_for(lambda: listening(port))
        return server

    server, command = serve(), ["fundus-audit", *audit_flags, "--out", tmp_path / "out"]
    job = launch(*command, env=env)
    wait_for((tmp_path / "out/mlflow.json").exists)
    os.killpg(server.pid, signal.SIGKILL)
    assert "Could not log to MLflow" in finish(job)
    same_as_unbroken(tmp_path / "out")
    serve()
    assert "Starting 1 of 401 photographs" in finish(launch(*command, env=env))  # the one that failed
    client = MlflowClient(env["MLFLOW_TRACKING_URI"])
    (run,) = client.search_runs([client.get_experiment_by_name("explain").experiment_id])
    assert (run.info.status, run.data.metrics["photographs/ok"], run.data.params["ig_steps"]) == (
        "FINISHED",
        400,
        "8",
    )
    assert list((tmp_path / "artifacts").rglob("report-without-photographs.html"))
    assert not list((tmp_path / "artifacts").rglob("report.html"))


def test_photographs_and_results_in_s3(
    launch, wait_for, free_port, audit_flags, many, same_as_unbroken, tmp_path
):
    from pyarrow import fs

    port = free_port()
    launch("moto_server", "-H", "127.0.0.1", "-p", port, stdout=subprocess.DEVNULL)
    wait_for(lambda: listening(port))
    env = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "a",
        "AWS_SECRET_ACCESS_KEY": "b",
    }
    env |= {
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "XDG_CACHE_HOME": str(tmp_path),
    }
    s3 = fs.S3FileSystem(
        access_key="a",
        secret_key="b",
        region="us-east-1",
        endpoint_override=env["AWS_ENDPOINT_URL"],
        allow_bucket_creation=True,
    )
    s3.create_dir("bucket")
    for path in many.iterdir():
        with s3.open_output_stream(f"bucket/eyes/{path.name}") as file:
            file.write(path.read_bytes())
    command = [
        "fundus-audit",
        *(f for f in audit_flags if "--data" not in f),
        "--data=s3://bucket/eyes",
        "--out=s3://bucket/out",
    ]
    job = launch(*command, "--workers=1", "--threads=1", env=env | {"XDG_DATA_HOME": str(tmp_path / "first")})
    wait_for(
        lambda: s3.get_file_info("bucket/out/parts/000000/images.parquet").is_file or job.poll() is not None
    )
    assert job.poll() is None, job.stdout.read()
    os.killpg(job.pid, signal.SIGKILL)
    output = finish(launch(*command, env=env | {"XDG_DATA_HOME": str(tmp_path / "second")}))
    assert "Resuming after" in output and "s3://bucket/out/report.html" in output
    (tmp_path / "out").mkdir()
    fs.copy_files("bucket/out", str(tmp_path / "out"), source_filesystem=s3)
    same_as_unbroken(tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out/images.parquet").path[0] == "s3://bucket/eyes/0.jpg"
    assert not (tmp_path / "out/parts").exists()


def test_a_killed_training_worker_resumes(launch, wait_for, eyes, tmp_path):
    changes = ["--set=preprocessing.size=96", "--set=schedule.stages.0.epochs=10"]
    job = launch(
        "fundus-audit", "train", "tiny", "--data", eyes, *changes, "--workers=2", "--out", tmp_path / "out"
    )
    assert any(line.startswith("epoch 4,") for line in job.stdout)
    own_worker(job, "RayTrainWorker").kill()
    epochs = [int(line.split(",")[0].split()[1]) for line in job.stdout if line.startswith("epoch")]
    assert job.wait() == 0 and epochs[-1] == 10 and min(epochs) >= 3


def test_a_killed_sweep_resumes_and_its_winner_is_audited(launch, wait_for, eyes, tmp_path):
    from mlflow import MlflowClient

    command = [
        "fundus-audit",
        "tune",
        "tiny",
        "--data",
        eyes,
        "--set=preprocessing.size=96",
        "--out",
        tmp_path / "sweep",
    ]
    job = launch(*command)
    first = wait_for(lambda: next(tmp_path.glob("sweep/trials/*/trial.json"), None))
    scores = json.loads(first.read_bytes())["scores"]
    os.killpg(job.pid, signal.SIGKILL)
    assert "models:/tiny@best" in finish(launch(*command))
    assert json.loads(first.read_bytes())["scores"][:1] == scores[:1]
    trials = pd.read_csv(tmp_path / "sweep/trials.csv")
    assert len(trials) == 4 and set(trials.query("status == 'finished'")["lambda"]) == {0, 0.3}
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("tune").experiment_id])
    assert sorted("mlflow.parentRunId" in run.data.tags for run in runs) == [False, True, True, True, True]
    flags = ["--data", eyes, "--limit=2", "--segmenter=none", "--out", tmp_path / "audit"]
    assert "tiny, BagNet evidence" in finish(
        launch("fundus-audit", "explain", "--model=models:/tiny@best", *flags)
    )


def test_the_selftest_passes(launch, tmp_path):
    assert "Self-test passed" in finish(
        launch("fundus-audit", "selftest", "--seed=7", "--out", tmp_path / "out")
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(launch, tmp_path, source):
    """The package alone is installed afresh. Its dependencies are this environment's."""
    root = Path(__file__).parents[2]
    wanted = root if source == "wheel" else f"git+{root.as_uri()}"
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    finish(launch(sys.executable, "-m", "pip", "install", *options, "--target", tmp_path / "site", wanted))
    env = {
        "PYTHONPATH": str(tmp_path / "site"),
        "HF_HUB_OFFLINE": "1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    where = finish(
        launch(
            sys.executable, "-c", "import fundus_models; print(fundus_models.__file__)", env=env, cwd=tmp_path
        )
    )
    assert where.startswith(str(tmp_path))
    command = [sys.executable, "-m", "fundus_audit", "explain", "--limit=2", "--ig-steps=2", "--out=out"]
    assert "vessels (predicted)" in finish(launch(*command, env=env, cwd=tmp_path))
