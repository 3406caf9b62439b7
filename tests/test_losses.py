"""Sources that vanish, shrink or hang, and workers that do: nothing is lost, and no run waits for ever."""

import errno
import os
import re
import shutil
import signal
import sys
import threading
import time

import pytest
from PIL import Image

import labelmill
from labelmill.errors import LabelmillError
from labelmill.storage import deadlines, files
from labelmill.storage.samples import BROKEN_LINK
from labelmill.tasks.cluster import pool
from labelmill.tasks.pipeline import update
from tests.helpers import assert_accounts_for, batches, records, rejects, wait_for

pytestmark = pytest.mark.usefixtures("engine")


def before_tar(monkeypatch, number, action):
    calls, write_tar = iter(range(1000)), update.write_tar

    def write(*arguments, **options):
        if next(calls) == number:
            action()
        return write_tar(*arguments, **options)

    monkeypatch.setattr(update, "write_tar", write)


def test_a_source_that_vanishes_while_tars_are_written_publishes_nothing(job, monkeypatch):
    job()
    published, expected = (job.output / "index.json").read_bytes(), job.expected()
    for _ in range(2):  # a second version would delete the first
        before_tar(monkeypatch, 1, lambda: job.source.rename(job.folder / "unmounted"))
        with pytest.raises(LabelmillError, match="nothing was published"):
            job(toy={"threshold": 0.2})
        monkeypatch.undo()
        (job.folder / "unmounted").rename(job.source)
    assert (job.output / "index.json").read_bytes() == published and job.labels() == expected
    assert job(toy={"threshold": 0.2}).version == "v2" and job.processed == []
    assert_accounts_for(job.output, job.ids)


def test_samples_lost_in_writing_are_rejects_and_in_no_count(job, monkeypatch):
    before_tar(monkeypatch, 0, lambda: [(job.source / name).unlink() for name in job.ids[:6]])
    summary = job(toy={"threshold": 0})
    assert (summary.samples, summary.rejected, summary.kept_labels) == (54, 6, 54)
    assert_accounts_for(job.output, job.ids)


def test_a_first_run_whose_source_vanishes_fails(job, monkeypatch):
    before_tar(monkeypatch, 0, lambda: shutil.rmtree(job.source))
    with pytest.raises(LabelmillError, match=r"cannot be used.*No such file"):
        job()
    assert not (job.output / "index.json").exists()


def test_a_dangling_class_folder_is_reported_and_needs_the_users_word(job):
    (job.source / "bee").rename(job.folder / "disk")
    (job.source / "bee").symlink_to(job.folder / "disk")
    job()
    (job.folder / "disk").rename(job.folder / "unmounted")
    with pytest.raises(LabelmillError, match=r"40 usable samples, and version v1 had 60.*write.max_shrink=1"):
        job()
    (job.folder / "unmounted").rename(job.folder / "disk")
    assert job().version == "v1" and job.processed == []

    (job.folder / "disk").rename(job.folder / "unmounted")
    summary = job(write={"max_shrink": 1})
    assert (summary.version, summary.samples, rejects(job.output)) == ("v2", 40, {"bee": BROKEN_LINK})
    assert "Broken links in the source: 1, such as bee" in summary.notes[0] and "has shrunk" in summary.notes[1]


def test_a_run_that_is_refused_late_forgets_no_work(job):
    """Neither the removed images nor the damaged ones are too many alone."""
    job()
    for name in job.ids[:20]:
        (job.source / name).rename(job.folder / name.replace("/", "-"))
    for name in job.ids[:10]:
        (job.source / name).write_text("Access denied")
    with pytest.raises(LabelmillError, match="Only 40 samples"):
        job()
    for name in job.ids[:20]:
        (job.folder / name.replace("/", "-")).rename(job.source / name)
    assert job().version == "v1" and job.processed == [] and job.labels() == job.expected()


def test_a_filter_may_shrink_a_dataset_only_when_its_settings_change(job):
    job()
    assert job(toy={"least_redness": 0.5}).samples < 40
    job(toy={"least_redness": 0.01})
    for name in job.ids[:30]:
        Image.new("RGB", (9, 9), "black").save(job.source / name)
    with pytest.raises(LabelmillError, match="With the same settings, only 30 samples pass"):
        job(toy={"least_redness": 0.01})


def test_each_version_is_verified_with_its_own_rejects(job):
    job()
    (job.source / job.ids[0]).write_text("damaged")
    assert job().version == "v2"
    assert labelmill.verify(job.output / "index-v1.json").endswith("Rejects: 0.")
    assert labelmill.verify(job.output / "index-v2.json").endswith("Rejects: 1.")
    own = labelmill.open_dataset(job.output / "index-v1.json").index["rejected"]["url"]
    for version, path in (("v1", own), ("v2", "rejected.parquet")):
        (job.output / path).write_bytes(b"")
        with pytest.raises(LabelmillError, match=f"(?s)Version {version} .*{path} is truncated"):
            labelmill.verify(job.output / f"index-{version}.json")


def test_an_image_that_killed_its_workers_is_tried_again_alone(job):
    settings, fatal = {"run": {"shard_size": 2}}, job.ids[17]
    job(toy={"poison": fatal}, **settings)
    assert rejects(job.output) == {fatal: "it brought down every worker that tried it: its process died"}
    assert job.labels() == {name: labels for name, labels in job.expected().items() if name != fatal}
    published = (job.output / "index.json").read_bytes()
    job(toy={"poison": fatal}, **settings)
    assert job.processed == [] and (job.output / "index.json").read_bytes() == published
    job(**settings)
    assert job.processed == [fatal] and job.labels() == job.expected()


@pytest.fixture
def impatient(monkeypatch):
    for name, seconds in (("_STALLED_SECONDS", 3), ("_FIRST_BATCH_SECONDS", 6), ("_SECONDS_BETWEEN_PULSES", 0.2)):
        monkeypatch.setattr(pool, name, seconds)


@pytest.mark.slow
def test_an_image_on_which_workers_hang_is_a_reject_and_slow_work_is_not(job, impatient):
    job(toy={"hang_on": job.ids[17]}, run={"shard_size": 1})
    assert rejects(job.output) == {job.ids[17]: "it brought down every worker that tried it: it hung"}
    job(toy={"seconds": 0.15}, run={"shard_size": 60, "workers": 1}, output=job.folder / "slow")
    assert job.processed == sorted(job.ids) and len({batch["pid"] for batch in batches(job.folder)}) == 1


@pytest.mark.slow
def test_a_frozen_worker_is_replaced(job, impatient):
    def freeze():
        os.kill(wait_for(lambda: batches(job.folder))[0]["pid"], signal.SIGSTOP)

    threading.Thread(target=freeze, daemon=True).start()
    job(toy={"seconds": 0.05}, run={"workers": 1})
    assert job.labels() == job.expected() and len({batch["pid"] for batch in batches(job.folder)}) == 2


def test_a_pipe_in_the_source_is_a_reject(job):
    os.mkfifo(job.source / "ant/pipe.jpg")
    job()
    assert list(rejects(job.output)) == ["ant/pipe.jpg"] and len(records(job.output)) == 60


def test_a_read_that_hangs_while_tars_are_written_is_a_reject_until_it_answers(job, monkeypatch):
    path = job.source / job.ids[3]

    def hang():
        path.rename(job.folder / "aside")
        os.mkfifo(path)

    monkeypatch.setattr(deadlines.DISK, "deadline", deadlines.Deadline(least=0.5))
    before_tar(monkeypatch, 0, hang)
    job()
    assert rejects(job.output) == {job.ids[3]: "unreadable file: reading it hangs"}
    (job.folder / "aside").rename(path)
    job()
    assert job.processed == [] and job.labels() == job.expected()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows whether a thread is working")
def test_a_listing_that_hangs_fails_the_run_and_a_slow_one_does_not(job, monkeypatch):
    monkeypatch.setattr(deadlines, "_LEAST_IDLE_SECONDS", 1)
    os.mkfifo(job.source / "more.tar")
    with pytest.raises(LabelmillError, match="does not answer: reading it has hung"):
        job()
    assert len(deadlines.unless_it_hangs(lambda _: [time.sleep(0.4) for _ in range(9)])("/")) == 9


def test_a_read_is_tried_twice_and_a_disk_that_hangs_fails_the_run(tmp_path):
    reader = deadlines.DiskReader()
    reader.deadline.least = 0.2
    os.mkfifo(pipe := tmp_path / "a.jpg")
    (tmp_path / "back").write_bytes(b"image")
    threading.Timer(0.1, (tmp_path / "back").rename, [pipe]).start()
    assert reader.read(str(pipe), 5) == b"image"

    reader.deadline = deadlines.Deadline(least=0.01)
    os.mkfifo(pipe := tmp_path / "b.jpg")
    for _ in range(9):
        with pytest.raises(TimeoutError) as raised:
            reader.read(str(pipe), 5)
        assert raised.value.errno == errno.ETIMEDOUT
    with pytest.raises(files.StoreUnavailable, match=re.escape(f"The disk of {pipe} does not answer")):
        reader.read(str(pipe), 5)
