"""The pipeline that every engine shares, on real Prefect and Ray, with a trivial model."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import webdataset
from PIL import Image

import labelmill
from labelmill.cli import main
from labelmill.errors import LabelmillError
from labelmill.storage.output import claim
from tests.helpers import assert_accounts_for, batches, make_source, records, rejects, snapshot
from tests.toy import run_toy

pytestmark = pytest.mark.usefixtures("engine")


def test_webdataset_reads_even_shuffled_tars_of_the_sources_own_bytes(job):
    expected, source = job.expected(), snapshot(job.source)
    job()
    dataset = labelmill.open_dataset(job.output)
    tars = [list(webdataset.WebDataset(str(tar), shardshuffle=False)) for tar in job.tars()]
    assert len(tars) > 3 and max(map(len, tars)) - min(map(len, tars)) <= 1
    assert all(len({sample["cls"] for sample in tar}) > 1 for tar in tars)
    for position, sample in enumerate(sample for tar in tars for sample in tar):
        record = json.loads(sample["json"])
        assert sample["jpg"] == (job.source / record["id"]).read_bytes()
        assert dataset.classes[int(sample["cls"])] == record["id"].split("/")[0]
        image, indexed = dataset[position - len(dataset)]
        assert indexed == record and image.tobytes() == Image.open(io.BytesIO(sample["jpg"])).tobytes()
    assert job.labels() == expected and snapshot(job.source) == source
    assert [row["labels"] for row in dataset.annotations()] == [record["labels"] for _, record in dataset]
    with pytest.raises(IndexError):
        dataset[60]

    reader = "import labelmill, sys; labelmill.open_dataset(sys.argv[1])[0]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", reader, job.output], text=True).split()
    assert not {"prefect", "ray", "transformers", "torch"} & set(modules)


def test_packed_images_give_the_same_labels_and_survive_a_deleted_cache(job):
    packed = shutil.make_archive(job.folder / "ant", "gztar", job.source / "ant")
    expected = {f"ant.tar.gz/{name[4:-4]}": labels for name, labels in job.expected().items() if name.startswith("ant")}
    for _ in range(2):
        assert run_toy(packed, job.output).version == "v1" and job.labels() == expected
        shutil.rmtree(job.output / "cache")


def test_bad_samples_are_rejects_and_the_rest_goes_on(job):
    (job.source / "ant/empty.jpg").touch()
    (job.source / "ant/<script>alert(1)<.jpg").write_text("<html>")
    shutil.copy(job.source / job.ids[0], job.source / "loose.jpg")
    assert job().rejected == 3
    assert_accounts_for(job.output, [*job.ids, "ant/empty.jpg", "ant/<script>alert(1)<.jpg", "loose.jpg"])
    assert "empty" in rejects(job.output)["ant/empty.jpg"] and "no label" in rejects(job.output)["loose.jpg"]
    report = (job.output / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in report and "<script>" not in report


def test_most_samples_failing_fails_the_run(job):
    for name in job.ids[:40]:
        (job.source / name).write_text("Access denied")
    with pytest.raises(LabelmillError, match=r"40 of 60 samples .* not in a known image format"):
        job()
    assert not (job.output / "index.json").exists()


def test_a_rerun_changes_nothing_and_a_new_threshold_only_decides(job):
    job()
    published = snapshot(job.output / "shards"), (job.output / "index.json").read_bytes()
    job()
    assert (snapshot(job.output / "shards"), (job.output / "index.json").read_bytes()) == published

    reader = iter(labelmill.open_dataset(job.output))
    first = next(reader)
    assert job(toy={"threshold": 0.2}).version == "v2"
    assert job.processed == [] and job.labels() == job.expected(0.2) != job.expected()
    assert {record["id"]: [one["name"] for one in record["labels"]] for _, record in (first, *reader)} == job.expected()
    assert job.labels(job.output / "index-v1.json") == job.expected()

    job(toy={"threshold": 0.7})
    assert sorted(path.name for path in (job.output / "shards").iterdir()) == ["v2", "v3"]


def test_added_images_cost_their_own_work_and_leave_published_tars_alone(job):
    job()
    published = snapshot(job.output / "shards")
    added = make_source(job.source, 3, start=60, classes=("ant", "aardvark"))
    assert job().version == "v1"
    assert job.processed == sorted(added) and published.items() < snapshot(job.output / "shards").items()
    assert job.labels() == job.expected()
    assert labelmill.open_dataset(job.output).classes == ["red", "ant", "bee", "cat", "aardvark"]


def test_changed_and_removed_images_are_noticed_and_cost_no_other_work(job):
    job()
    for changed, removed in (job.ids[:2], job.ids[2:4]):
        Image.new("RGB", (9, 9), "red").save(job.source / changed)
        (job.source / removed).unlink()
        job()
        assert job.processed == [changed] and job.labels() == job.expected()


def test_the_cache_can_be_shared_deleted_or_damaged(job):
    shared = {"cache": str(job.folder / "cache")}
    job(run=shared)
    job(run=shared, output=job.folder / "second")
    assert job.processed == [] and job.labels(job.folder / "second") == job.expected()
    result = next((job.folder / "cache").rglob("*.parquet"))
    result.write_bytes(result.read_bytes()[:-9])
    job(run=shared)
    assert 0 < len(job.processed) <= 8
    shutil.rmtree(job.folder / "cache")
    assert job(run=shared).version == "v1" and job.processed == sorted(job.ids) and job.labels() == job.expected()


def test_without_tars_a_published_dataset_stays(job):
    job(write={"tars": False})
    assert not list(job.output.rglob("*.tar")) and len(list(labelmill.open_dataset(job.output).annotations())) == 60
    with pytest.raises(LabelmillError, match="no images"):
        records(job.output)
    job()
    preview = job(toy={"threshold": 0}, write={"tars": False}).output
    assert job.labels() == job.expected()
    assert all(len(row["labels"]) == 2 for row in labelmill.open_dataset(preview).annotations())


def test_a_trial_is_reused_but_replaces_no_dataset(job):
    trial = job(limit=16)
    tried = job.processed
    assert trial.samples == 16 and trial.projection.samples == 60 and len({name[:3] for name in tried}) == 3
    job()
    assert sorted(job.processed + tried) == sorted(job.ids) and job.labels() == job.expected()
    with pytest.raises(LabelmillError, match="a trial would replace"):
        job(limit=16)
    make_source(job.folder / "other", 5, start=100)
    with pytest.raises(LabelmillError, match="a dataset of other images"):
        run_toy(job.folder / "other", job.output)
    assert job.labels() == job.expected()


@pytest.mark.parametrize("damage", ["truncated", "missing", "altered"])
def test_verify_finds_damage_and_a_rerun_repairs_it(job, capsys, damage):
    job()
    tar = job.tars()[1]
    whole, status = tar.read_bytes(), tar.stat()
    tar.write_bytes(whole[:4096] if damage == "truncated" else whole[:900] + bytes([whole[900] ^ 1]) + whole[901:])
    os.utime(tar, ns=(status.st_atime_ns, status.st_mtime_ns))
    if damage == "missing":
        tar.unlink()
    if damage != "altered":
        with pytest.raises(LabelmillError, match="missing or damaged"):
            records(job.output)
    assert main(["verify", str(job.output)]) == 1 and f"{tar.name} is {damage}" in capsys.readouterr().err
    job()
    assert tar.read_bytes() == whole and job.processed == [] and main(["verify", str(job.output)]) == 0


def test_lost_bookkeeping_is_made_again(job):
    job()
    for path in (
        next(job.output.glob("annotations/*/*")),
        next(job.output.glob("plan/shards/*")),
        job.output / "rejected.parquet",
    ):
        path.unlink()
        job()
        assert_accounts_for(job.output, job.ids)
    (job.output / "index.json").write_text("{")
    job()
    assert job.labels() == job.expected()


def test_an_image_swapped_after_labelling_never_gets_the_old_labels(job):
    job()
    path = job.source / job.ids[5]
    whole, status = path.read_bytes(), path.stat()
    for content, rejected in (
        (whole[:-3] + b"\0" + whole[-2:], {job.ids[5]: "the file changed during the run"}),
        (whole, {}),
    ):
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        job(toy={"threshold": 0.2})
        assert rejects(job.output) == rejected
        assert_accounts_for(job.output, job.ids)


def test_a_worker_killed_mid_shard_loses_nothing(job):
    job(toy={"die_once_on": job.ids[17]})
    assert (job.folder / "died").exists() and job.labels() == job.expected()


def test_a_model_that_always_fails_fails_the_run_with_its_cause(job):
    with pytest.raises(LabelmillError, match="keep failing: ValueError: the model is broken"):
        job(toy={"broken": ".jpg"})
    assert not (job.output / "index.json").exists()


def test_a_batch_that_runs_out_of_memory_is_retried_smaller(job):
    job(toy={"largest_batch": 2}, run={"batch_size": 8, "workers": 1})
    assert job.labels() == job.expected() and len({batch["pid"] for batch in batches(job.folder)}) == 1


def test_other_peoples_folders_and_running_outputs_are_refused(job):
    Path(job.folder, "theirs/plan").mkdir(parents=True)
    Path(job.folder, "theirs/plan/holiday.txt").write_text("mine")
    before = snapshot(job.folder)
    for output in (job.folder / "theirs", job.source, job.source / "ant", job.folder / "theirs/plan/holiday.txt"):
        with pytest.raises(LabelmillError, match=r"labelmill did not make it|holds the source"):
            job(output=output)
    assert snapshot(job.folder) == before
    with claim(str(job.output)), pytest.raises(LabelmillError, match="Another run is writing"):
        job()
