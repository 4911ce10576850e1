from distributed import LocalCluster

from AtlasFusionLogic import prepare, segment
from AtlasFusionLogic.methods.auto import training


def test_workers_learn_the_corrector_and_this_machine_does_not(
    phantom_library, phantom_patient, tmp_path, monkeypatch
):
    monkeypatch.setattr(training, "_learned", None)  # in this process only
    with LocalCluster(
        host="127.0.0.1",
        n_workers=1,
        threads_per_worker=1,
        dashboard_address=None,
        local_directory=tmp_path / "dask",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        prepare(phantom_library, cache=tmp_path / "cache", threads=1, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 5 + 1 + 2
    record = segment(phantom_patient / "mr.nii.gz", phantom_library, cache=tmp_path / "cache").record
    assert record.registrations["library"] == 0
    assert record.expected_dsc is not None
