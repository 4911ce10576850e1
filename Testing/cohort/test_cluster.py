import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Client, LocalCluster

from AtlasFusionLogic import InputError, Settings, prepare
from AtlasFusionLogic.cohort import batch, evaluate
from AtlasFusionLogic.cohort.files import LEDGER
from AtlasFusionLogic.pipeline.tasks import run_tasks
from AtlasFusionLogic.read import content_hash

METHODS = ["local-msd", "majority-vote"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback. A worker that dies is started again."""
    with LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        dashboard_address=None,
        local_directory=tmp_path_factory.mktemp("dask"),
        scheduler_kwargs={"allowed_failures": 1, "dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


def untimed(evaluation):
    return [row.score.model_dump(exclude={"fusion_s", "registration_s"}) for row in evaluation.rows]


def test_workers_prepare_and_segment_as_this_machine_does(
    cluster, pair, phantom_patient, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # the workers have another working folder
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "good.nii.gz").write_bytes((phantom_patient / "mr.nii.gz").read_bytes())
    (tmp_path / "in" / "bad.nii.gz").write_bytes(b"no image")
    settings, far = Settings(method="local-msd"), {"scheduler": cluster.scheduler_address, "cache": "shared"}
    library = os.path.relpath(pair)
    assert prepare(library, settings=settings, **far) == prepare(library, settings=settings)
    assert cluster.scheduler.n_tasks == 2 + 1 + 1  # atlases, the list of library tasks, the mirror table
    for out, options in (("here", {}), ("there", far)):
        outcomes = batch("in", library, out, settings=settings, keep_names=True, **options).outcomes
        assert [outcome.status for outcome in outcomes] == ["refused", "segmented"]
    for name in ("bone.nii.gz", "probability.nii.gz"):
        assert content_hash(f"here/good/{name}") == content_hash(f"there/good/{name}")


def test_an_evaluation_is_the_same_when_a_worker_is_killed_midway(cluster, phantom_library, tmp_path):
    out, address = tmp_path / "there", cluster.scheduler_address
    with Client(address) as client, ThreadPoolExecutor(1) as pool:
        process_ids = client.run(os.getpid)
        running = pool.submit(evaluate, phantom_library, out, methods=METHODS, scheduler=address)
        while not list((out / LEDGER).glob("*/score-*")) and not running.done():
            time.sleep(0.002)
        busy = next(worker for worker, tasks in client.processing().items() if tasks)
        os.kill(process_ids[busy], 9)
        there = running.result()
        assert busy not in client.nthreads()
    assert all(row.score.measures for row in there.rows)
    assert untimed(there) == untimed(evaluate(phantom_library, tmp_path / "here", methods=METHODS))


def test_a_task_that_kills_its_workers_stops_no_other(cluster):
    def double(number):
        if number == 3:
            import os

            os._exit(1)
        return 2 * number

    address = cluster.scheduler_address
    assert list(run_tasks(double, [3], address, lost=str)) == ["3"]
    assert list(run_tasks(double, [4, 1, 2], address)) == [8, 2, 4]


def test_an_address_with_no_scheduler_is_refused():
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            list(run_tasks(abs, [1], f"tcp://127.0.0.1:{deaf.getsockname()[1]}"))


def test_a_worker_with_too_little_memory_is_named_before_any_task(tmp_path):
    warnings = []
    with LocalCluster(
        host="127.0.0.1",
        n_workers=1,
        threads_per_worker=1,
        memory_limit="2.5GiB",
        dashboard_address=None,
        local_directory=tmp_path,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        assert list(run_tasks(abs, [-1], cluster.scheduler_address, warn=warnings.append)) == [1]
    (warning,) = warnings
    assert "only 2.5 GiB" in warning
    assert "--memory-limit" in warning
