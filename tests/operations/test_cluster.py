"""A Ray cluster of several nodes, with the source and the output on a real S3 server."""

import json
import socket
import time

import pytest
import torch

import labelmill
from labelmill.errors import LabelmillError
from labelmill.flows.runtime.launch import embedded_server
from labelmill.storage import files
from labelmill.storage.dataset.index import Published
from labelmill.storage.dataset.verify import find_faults
from labelmill.storage.sources import list_source
from labelmill.storage.sources.options import ReadOptions
from tests.helpers import (
    assert_accounts_for,
    batches,
    cli,
    make_source,
    photo,
    processed,
    records,
    standalone_environment,
    start_toy,
    wait_for,
)
from tests.operations.services import SECRET, Minio, RayCluster, SlowLink, kill_tree, s3_environment

pytestmark = pytest.mark.slow
SOURCE = "s3://data/source"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    server.link = SlowLink(server.port)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_environment(server.port).items():
            patch.setenv(name, value)
        store, local = files.filesystem(SOURCE), tmp_path_factory.mktemp("source")
        store.mkdir("data")
        server.ids = make_source(local, 384)
        store.put(f"{local}/", SOURCE, recursive=True)
        yield server
    server.stop()


@pytest.fixture(scope="module")
def cluster(s3):
    with embedded_server() as (server, client):
        prefect = {"PREFECT_API_URL": client["api.url"], "PREFECT_API_AUTH_STRING": client["api.auth_string"]}
        cluster = RayCluster(standalone_environment(**s3_environment(s3.link.port), **prefect))
        server.wait_until_ready()
        yield cluster
        cluster.stop()


@pytest.fixture
def start(cluster, tmp_path):
    def start(output, seconds=0.0, threshold=0.5, **run):
        toy = {"journal": str(tmp_path), "seconds": seconds, "threshold": threshold}
        run = {"shard_size": 8, "batch_size": 4, **run}
        return start_toy(SOURCE, output, cluster.environment, toy=toy, run=run, write={"shard_mb": 0.1})

    return start


def finish(driver):
    log = driver.communicate(timeout=240)[0]
    assert driver.returncode == 0, log
    return log


@pytest.fixture(scope="module")
def undisturbed(s3, cluster, tmp_path_factory):
    journal = tmp_path_factory.mktemp("journal")
    s3.link.delay = 0.03
    settings = {"toy": {"journal": str(journal), "seconds": 0.25}, "run": {"shard_size": 8, "batch_size": 4}}
    log = finish(start_toy(SOURCE, "s3://data/calm", cluster.environment, write={"shard_mb": 0.1}, **settings))
    s3.link.delay = 0
    return {"records": records("s3://data/calm"), "batches": batches(journal), "log": log}


def assert_as_undisturbed(output, s3, undisturbed):
    assert_accounts_for(output, s3.ids)
    assert list(records(output).items()) == list(undisturbed["records"].items())


def test_each_of_eight_gpus_gets_one_busy_actor_with_cpus_and_the_gpu_preset(s3, undisturbed):
    assert_accounts_for("s3://data/calm", s3.ids)
    assert labelmill.open_dataset("s3://data/calm").index["lineage"]["preset"] == "gpu"
    actors = {}
    for batch in undisturbed["batches"]:
        actors.setdefault((batch["pid"], batch["node"], *batch["gpus"], batch["threads"]), []).append(batch)
    assert len(actors) == len({actor[1:3] for actor in actors}) == 8
    assert len({actor[1] for actor in actors}) == 2 and {actor[3] for actor in actors} == {"2"}
    assert min(map(len, actors.values())) >= len(undisturbed["batches"]) / 16


def test_a_long_stage_without_images_leaves_the_gpus_alone(cluster, tmp_path):
    settings = {"toy": {"journal": str(tmp_path), "without_images": True}, "write": {"tars": False}}
    finish(start_toy(SOURCE, "s3://data/blind", cluster.environment, run={"shard_size": 200}, **settings))
    assert {(*batch["gpus"], batch["threads"]) for batch in batches(tmp_path)} == {("1",)}


@pytest.mark.skipif(torch.cuda.is_available(), reason="the cluster's GPUs must be ones that torch cannot use")
def test_a_gpu_that_torch_cannot_use_fails_the_run_and_the_cpu_preset_does_without(cluster, undisturbed):
    settings = {"toy": {"with_torch": True}, "run": {"workers": 1, "shard_size": 400}, "write": {"tars": False}}
    driver = start_toy(SOURCE, "s3://data/old-driver", cluster.environment, **settings)
    training = ["--source", "s3://data/calm", "--output", "s3://data/old-trainer", "--set", "model.name=test_resnet"]
    trainer = cli("train-classifier", *training, "run.workers=1", env=cluster.environment)
    for log, status in ((driver.communicate(timeout=240)[0], driver.returncode), (trainer.stderr, trainer.returncode)):
        assert status == 1 and "has a GPU, but torch" in log and "Traceback" not in log, log
    log = finish(start_toy(SOURCE, "s3://data/old-driver", cluster.environment, preset="cpu", **settings))
    assert f"A worker is ready on the CPU of {socket.gethostname()}" in log


def test_no_credential_is_written_or_logged(undisturbed):
    written = [files.read(entry.url) for entry in files.walk("s3://data/calm")]
    assert len(written) > 50 and not any(SECRET.encode() in data for data in written)
    assert SECRET not in undisturbed["log"]


def test_a_table_on_s3_finds_its_images(s3):
    files.write(
        "s3://data/tables/t.csv", f"path,label\n../source/{s3.ids[0]},x\n{SOURCE}/{s3.ids[1]},x\ngone.jpg,x\n".encode()
    )
    listing = list_source("s3://data/tables/t.csv", ReadOptions("label", scratch=str))
    assert listing["url"].to_pylist()[:2] == [f"{SOURCE}/{name}" for name in s3.ids[:2]]
    assert listing["problem"].to_pylist() == [None, None, "the file does not exist"]


def test_the_s3_server_gone_for_a_while(s3, start, undisturbed, tmp_path):
    driver = start("s3://data/outage", seconds=0.05, workers=2)
    wait_for(lambda: len(processed(tmp_path)) > 40)
    s3.stop()
    time.sleep(20)  # longer than the S3 client's own retries
    s3.start()
    finish(driver)
    assert_as_undisturbed("s3://data/outage", s3, undisturbed)


def test_the_driver_killed(s3, start, undisturbed, tmp_path):
    driver = start("s3://data/driver", seconds=0.05, workers=2)
    wait_for(lambda: len(processed(tmp_path)) > 100)
    driver.kill()
    assert files.describe("s3://data/driver/index.json") is None
    finish(start("s3://data/driver"))
    assert len(processed(tmp_path)) <= len(s3.ids) + 4 * 8  # at most the jobs in flight are done twice
    assert_as_undisturbed("s3://data/driver", s3, undisturbed)


def test_of_two_runs_on_one_output_one_fails_clearly(s3, start, tmp_path):
    drivers = [start("s3://data/race", seconds=0.03, threshold=threshold, workers=1) for threshold in (0.3, 0.6)]
    logs = [driver.communicate(timeout=240)[0] for driver in drivers]
    assert sorted(driver.returncode for driver in drivers) == [0, 1], logs
    assert "Another run published to s3://data/race first" in "".join(logs) and "Traceback" not in "".join(logs)
    assert_accounts_for("s3://data/race", s3.ids)
    tars = labelmill.open_dataset("s3://data/race").index["shardlist"]
    assert [entry.url for entry in files.walk("s3://data/race/shards")] == [
        f"s3://data/race/{tar['url']}" for tar in tars
    ]


@pytest.mark.parametrize("first", [True, False])
def test_the_server_itself_refuses_the_later_of_two_commits(s3, monkeypatch, first):
    folder = f"s3://data/commit-{first}"
    if not first:
        Published(folder).replace({"labelmill_format": 1})
    winner, loser = Published(folder), Published(folder)
    winner.replace({"labelmill_format": 1, "by": "winner"})
    monkeypatch.setattr(loser, "check_unchanged", lambda: None)  # as when both look in the same instant
    with pytest.raises(LabelmillError, match="Another run"):
        loser.replace({"labelmill_format": 1, "by": "loser"})
    assert json.loads(files.read(f"{folder}/index.json"))["by"] == "winner"


def test_a_reader_outlives_a_new_version_and_damage_is_repaired(s3, start, undisturbed):
    cache = "s3://data/calm/cache"
    finish(start("s3://data/versions", cache=cache))
    old = labelmill.open_dataset("s3://data/versions")
    files.write(old.tar_url(1), bytes(old.index["shardlist"][1]["filesize"]))
    assert "is altered" in find_faults(old)[0]
    assert "Repaired" in finish(start("s3://data/versions", cache=cache))
    finish(start("s3://data/versions", threshold=0.1, cache=cache))
    assert [record for _, record in old] == list(undisturbed["records"].values()) != list(records(old.folder).values())


def test_real_models_on_the_cluster_from_weights_fetched_ahead(s3, cluster, tmp_path):
    for name in ("chelsea", "coffee"):
        photo(name).save(tmp_path / "photo.jpg")
        files.write(f"s3://data/photos/n02123045/{name}.jpg", (tmp_path / "photo.jpg").read_bytes())
    settings = ["--preset", "cpu", "--set", "scorer.model=none"]
    assert "facebook/dinov2-small" in cli("fetch", "relabel-imagenet", *settings).stdout
    offline = cluster.environment | {"HF_HUB_OFFLINE": "1"}
    done = cli("relabel-imagenet", "--source", "s3://data/photos", "--output", "s3://data/real", *settings, env=offline)
    assert done.returncode == 0, done.stderr
    assert all(record["regions"] for record in records("s3://data/real").values())


def test_through_rays_client_port_as_on_kubernetes(s3, cluster, start, undisturbed):
    finish(start("s3://data/client", address=f"ray://127.0.0.1:{cluster.client_port}", workers=2))
    assert_as_undisturbed("s3://data/client", s3, undisturbed)


def test_two_trainers_stream_from_s3_behind_rays_client_port(s3, cluster, undisturbed):
    settings = ["model.name=test_resnet", "model.resolution=32", "train.epochs=1", "run.workers=2"]
    settings.append(f"run.address=ray://127.0.0.1:{cluster.client_port}")
    places = ["--source", "s3://data/calm", "--output", "s3://data/run", "--preset", "cpu"]
    done = cli("train-classifier", *places, "--set", *settings, env=cluster.environment)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("A worker is ready on") == 2
    assert labelmill.load_predictor("s3://data/run").names == ["red", "ant", "bee", "cat"]


def test_a_node_killed(s3, cluster, start, undisturbed, tmp_path):
    """Last, because the cluster stays a node short."""
    driver = start("s3://data/node", seconds=0.15)
    wait_for(lambda: len({batch["pid"] for batch in batches(tmp_path)}) == 8)
    kill_tree(cluster.last_node)
    assert "a worker failed" in finish(driver)
    assert_as_undisturbed("s3://data/node", s3, undisturbed)
