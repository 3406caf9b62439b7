"""`labelmill serve`, with Prefect's own command line and its UI in a real browser."""

import functools
import http.client
import http.server
import json
import os
import re
import signal
import socket
import threading
import time
from operator import attrgetter

import psutil
import pytest

from labelmill.cli.demo import lay_out_photographs
from labelmill.flows.runtime.peers import held_by_own_process, is_own_connection
from labelmill.settings.registry import FLOWS
from labelmill.settings.relabel import RelabelSettings
from tests.helpers import (
    BUILT_IN,
    ROOT,
    all_ended,
    cli,
    listening_addresses,
    make_source,
    records,
    train_here,
    wait_for,
)
from tests.operations.services import Served, kill_tree

pytestmark = pytest.mark.slow
QUICK = {"scorer": {"model": None}}
NOBODY = 65534


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    served = Served(tmp_path_factory.mktemp("serve"))
    lay_out_photographs(photos := served.folder / "photos")
    for folder in list(photos.iterdir()):  # WordNet ids would have all of ImageNet's names embedded
        folder.rename(photos / min(folder.iterdir(), key=lambda path: len(path.stem)).stem)
    yield served
    kill_tree(served.process)


def test_a_run_from_the_form_shows_its_steps_summary_and_pictures(served, siglip, page):
    output = served.folder / "*bold* <b>out"
    page.goto(f"{served.url}/deployments/deployment/{served.deployment()['id']}/run")
    for field in (RelabelSettings.model_fields["source"], RelabelSettings.names()["decide.threshold"]):
        page.get_by_text(field.description).wait_for()
    page.get_by_role("textbox", name="source", exact=True).fill(str(served.folder / "photos"))
    page.get_by_role("textbox", name="output", exact=True).fill(str(output))
    with page.expect_response(re.compile("create_flow_run")) as created:
        page.get_by_role("button", name="Submit").click()
    run = served.wait(created.value.json()["id"], "COMPLETED")
    assert len(records(output)) == 10
    untouched = RelabelSettings(source=str(served.folder / "photos"), output=str(output))
    for preset in ("cpu", "paper"):
        assert (
            RelabelSettings.parse(run["parameters"]).with_preset(preset).model_dump()
            == untouched.with_preset(preset).model_dump()
        )

    graph = served.api.get(f"/flow_runs/{run['id']}/graph-v2").json()
    assert [node["label"] for _, node in graph["nodes"]][:3] == [
        "Plan",
        "Find objects",
        "Check against the class names",
    ]
    assert all(node["parents"] for _, node in graph["nodes"][1:])
    artifacts = served.of_run(run["id"], "artifacts")
    assert {artifact["key"] for artifact in artifacts} == {None, "relabel-imagenet-summary"}
    kinds = {artifact["type"]: artifact["id"] for artifact in artifacts}
    page.goto(f"{served.url}/artifacts/artifact/{kinds['markdown']}")
    page.get_by_text(f"Dataset: {output}").wait_for()
    page.get_by_text(re.compile(r"decide.threshold=0.1 keeps \d+ added labels and \d+ boxes")).wait_for()
    page.goto(f"{served.url}/artifacts/artifact/{kinds['image']}")
    page.wait_for_function("[...document.images].some(img => img.src.startsWith('data:') && img.naturalWidth > 200)")


def control(page, flow, setting):
    """The part of a form that takes a setting's value."""
    described = FLOWS[flow].settings.model_fields | FLOWS[flow].settings.names()
    return page.get_by_text(described[setting].description).locator("xpath=following::fieldset[1]")


@pytest.mark.parametrize(
    ("flow", "edits"),
    [
        ("relabel-imagenet", {"decide.threshold": 0.7, "limit": 50, "read.images": "elsewhere"}),
        ("label-check-train", {"gate.truth": "truth.json", "gate.precision": 0.9, "decide.threshold": 0.7}),
    ],
)
def test_a_schedule_added_in_the_ui_runs_with_the_deployments_settings(served, page, flow, edits):
    deployment, edits = served.deployment(flow=flow)["id"], edits | {"source": "a", "output": "b"}
    page.goto(f"{served.url}/deployments/deployment/{deployment}/edit")
    for setting, value in edits.items():
        control(page, flow, setting).locator("input, textarea").first.fill(str(value))
    with page.expect_response(lambda response: response.request.method == "PATCH") as saved:
        page.get_by_role("button", name="Save").click()
    assert saved.value.ok
    for _ in range(3):
        page.get_by_role("button", name="Schedule").click()
        page.get_by_role("tab", name="Cron").click()
        page.get_by_role("textbox", name="Value").fill("0 3 * * *")
        with page.expect_response(re.compile("/schedules")) as added:
            page.get_by_role("dialog").get_by_role("button", name="Save").click()
        if added.value.status != 503:  # Prefect's answer while its database is busy
            break
        page.reload()
    assert added.value.ok, added.value.text()
    served.api.post(f"/deployments/{deployment}/schedule", json={}).raise_for_status()
    wanted = {"deployments": {"id": {"any_": [deployment]}}, "flow_runs": {"tags": {"all_": ["auto-scheduled"]}}}
    runs = served.api.post("/flow_runs/filter", json=wanted).json()
    served.api.delete(f"/deployments/{deployment}/schedules/{added.value.json()[0]['id']}").raise_for_status()
    served.api.patch(f"/deployments/{deployment}", json={"parameters": {}}).raise_for_status()

    scheduled = FLOWS[flow].settings.parse(runs[0]["parameters"]).with_preset("cpu")
    assert {setting: attrgetter(setting)(scheduled) for setting in edits} == edits


def test_no_form_has_a_null_default_a_switch_that_looks_off_or_a_field_without_help(served, page):
    deployments = served.api.post("/deployments/filter").json()
    assert len(deployments) == len(BUILT_IN) + 4
    for schema in (deployment["parameter_openapi_schema"] for deployment in deployments):
        assert '"default": null' not in json.dumps(schema)
        assert all(field["description"] for field in schema["properties"].values())
    for flow in ("relabel-imagenet", "ground-captions", "train-yolo-world"):
        page.goto(f"{served.url}/deployments/deployment/{served.deployment(flow=flow)['id']}/edit")
        page.get_by_role("switch", name="Enforce Parameter Schema").wait_for()
        control(page, flow, "source").wait_for()
        assert page.get_by_role("switch").count() == 1
    page.goto(f"{served.url}/deployments/deployment/{served.deployment()['id']}/run")
    for setting in ("source", "output"):
        control(page, "relabel-imagenet", setting).get_by_role("textbox").fill("/no/such/folder")
    control(page, "relabel-imagenet", "labeler.calibrate").get_by_role("button").click()
    page.get_by_role("option", name="false").click()
    with page.expect_response(re.compile("create_flow_run")) as created:
        page.get_by_role("button", name="Submit").click()
    assert served.wait(created.value.json()["id"], "FAILED")["parameters"]["labeler"]["calibrate"] is False


def test_a_dataset_is_exported_and_verified_by_deployments(served):
    dataset, table = str(ROOT / "tests/storage/format-1"), served.folder / "labels.csv"
    exporting = served.submit("export", dataset=dataset, format="csv", output=str(table)).json()
    verifying = served.submit("verify", dataset=str(served.folder / "photos")).json()
    served.wait(exporting["id"], "COMPLETED")
    assert "ant/00000.jpg,ant" in table.read_text()
    assert "not a labelmill dataset" in served.wait(verifying["id"], "FAILED")["state"]["message"]
    assert served.submit("evaluate", dataset="s3://key:hunter2@bucket/a", truth="b").is_client_error


def test_a_deployment_writes_a_models_predictions(served):
    tiny = {"model": {"name": "test_resnet", "resolution": 32}, "train": {"epochs": 1}}
    run, output = served.folder / "classifier", served.folder / "predictions.jsonl"
    make_source(served.folder / "few", 8)
    train_here("train-classifier", served.folder / "few", run, **tiny)
    parameters = {"run": str(run), "images": str(served.folder / "photos"), "output": str(output)}
    served.wait(served.submit("predict", **parameters).json()["id"], "COMPLETED")
    assert [len(json.loads(line)["labels"]) > 0 for line in output.read_text().splitlines()] == [True] * 10


def test_a_failure_says_its_cause(served, page):
    run = served.submit(source="/no/such/folder", output=str(served.folder / "failed")).json()
    served.wait(run["id"], "FAILED")
    page.goto(f"{served.url}/runs/flow-run/{run['id']}")
    page.get_by_text("The source /no/such/folder does not exist").first.wait_for()
    assert "Traceback" not in page.inner_text("body")


def test_progress_is_live_and_cancelling_frees_the_workers(served, page):
    make_source(served.folder / "many", 2000)
    parameters = {"source": str(served.folder / "many"), "output": str(served.folder / "cancelled")}
    run = served.submit(**parameters, **QUICK, run={"shard_size": 4, "workers": 1}).json()
    wait_for(lambda: len(list(served.folder.glob("cancelled/cache/*/*.parquet"))) > 1)
    page.goto(f"{served.url}/runs/flow-run/{run['id']}")
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text(re.compile(r"Find objects: [1-9]\d* of 2,000 images, .* left")).wait_for(timeout=60_000)
    actors = served.actors()
    assert actors and listening_addresses(served.process) <= {"127.0.0.1", "::1"}
    page.locator("main button[aria-haspopup=menu]").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("button", name="Cancel Flow Run").click()
    served.wait(run["id"], "CANCELLED")
    wait_for(lambda: all_ended(actors), 30)
    assert not (served.folder / "cancelled/index.json").exists()
    assert {step["state_type"] for step in served.of_run(run["id"], "task_runs")} == {"COMPLETED", "CANCELLED"}
    logs = served.api.post("/logs/filter", json={"logs": {"flow_run_id": {"any_": [run["id"]]}}}).json()
    assert any("A worker is ready on" in one["message"] for one in logs)
    assert [one["message"] for one in logs if "Traceback" in one["message"]] == []


def test_a_page_from_another_origin_cannot_start_a_run(served, page, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        runs = served.api.post("/flow_runs/count").json()
        attempt = """async ([url, mode]) => {
            const body = new Blob([JSON.stringify({parameters: {source: "a", output: "b"}})]);
            const headers = mode == "cors" ? {"Content-Type": "application/json"} : {};
            await fetch(url, {method: "POST", mode, body, headers}).catch(() => {});
        }"""
        for mode in ("cors", "no-cors"):
            page.evaluate(attempt, [f"{served.url}/api/deployments/{served.deployment()['id']}/create_flow_run", mode])
        site.shutdown()
    assert served.api.post("/flow_runs/count").json() == runs
    assert served.api.get("/health", headers={"Host": "rebound.example"}).status_code == 403
    assert served.api.get("/admin/settings").json()["server"]["analytics_enabled"] is False


def test_a_url_with_credentials_is_never_stored(served):
    assert served.submit(source="s3://key:hunter2@bucket/a", output="b").is_client_error
    assert "hunter2" not in served.api.post("/flow_runs/filter").text


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_of_the_machine_is_kept_out(served):
    start, runs = f"/api/deployments/{served.deployment()['id']}/create_flow_run", served.api.post("/flow_runs/count")
    os.seteuid(NOBODY)  # a socket belongs to whoever makes it
    try:
        sockets = [socket.socket(), socket.socket()]
    finally:
        os.seteuid(0)
    for own, (method, path) in zip(sockets, [("GET", "/api/health"), ("POST", start)]):
        connection = http.client.HTTPConnection(served.url.removeprefix("http://"))
        own.connect((connection.host, connection.port))
        connection.sock = own
        connection.request(method, path, b"{}" if method == "POST" else None, {"Content-Type": "application/json"})
        time.sleep(0.2)  # the answer must still be there after the body has arrived
        response = connection.getresponse()
        assert response.status == 403 and b"another user's" in response.read()
    assert served.api.post("/flow_runs/count").json() == runs.json()


def test_the_owner_of_a_connection_is_found_in_both_ways():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        ends = client.getsockname(), server.getsockname()
        assert is_own_connection(*ends) and held_by_own_process(*ends)
        client.close()
        assert not is_own_connection(*ends) and not held_by_own_process(*ends)


def test_listening_more_widely_needs_a_password():
    done = cli("serve", "--host", "0.0.0.0", timeout=60)
    assert done.returncode == 1 and "PREFECT_SERVER_API_AUTH_STRING" in done.stderr


def test_with_a_password_only_its_holders_are_served(tmp_path):
    served = Served(tmp_path, PREFECT_SERVER_API_AUTH_STRING="me:open")
    try:
        assert served.api.post("/flow_runs/count").status_code == 401
        served.api.auth = ("me", "open")
        run = served.submit(source="/no/such/folder", output="out").json()
        assert "does not exist" in served.wait(run["id"], "FAILED")["state"]["message"]
    finally:
        kill_tree(served.process)


def test_prefect_yaml_deploys_and_a_work_pool_runs_it(served):
    for pool in ("labelmill-local", "labelmill-cluster"):
        assert served.prefect("work-pool", "create", pool, "--type", "process").returncode == 0
    done = served.prefect("deploy", "--all", "--prefect-file", "deploy/prefect.yaml")
    assert done.returncode == 0, done.stdout
    assert served.deployment("nightly")["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    parameters = [
        "-p",
        f"source={served.folder}/photos",
        "-p",
        f"output={served.folder}/pooled",
        "-p",
        'scorer={"model": null}',
    ]
    assert served.prefect("deployment", "run", "relabel-imagenet/local", *parameters).returncode == 0
    done = served.prefect("worker", "start", "--pool", "labelmill-local", "--run-once")
    assert len(records(served.folder / "pooled")) == 10, done.stdout


def test_ctrl_c_cancels_the_runs_and_every_edit_outlives_it(served):
    """Last, because it restarts the server."""
    path = f"/deployments/{served.deployment()['id']}"
    schedule = {"schedule": {"cron": "0 3 29 2 *"}, "parameters": {"source": "a", "output": "b"}}
    served.api.post(f"{path}/schedules", json=[schedule]).raise_for_status()
    tools = served.deployment(flow="evaluate")
    old_form = tools["parameter_openapi_schema"]  # as 0.3.0 declared it, and then filled in a schedule
    old_form["properties"]["threshold"]["default"] = None
    served.api.patch(f"/deployments/{tools['id']}", json={"parameter_openapi_schema": old_form}).raise_for_status()
    stray = schedule | {"parameters": {"dataset": "a", "threshold": None}}
    served.api.post(f"/deployments/{tools['id']}/schedules", json=[stray]).raise_for_status()
    edits = {"job_variables": {"env": {"MINE": "1"}}, "description": "Ours.", "tags": ["nightly"]}
    edits |= {"parameters": {"limit": 5000}, "concurrency_limit": 1}
    edits["concurrency_options"] = {"collision_strategy": "CANCEL_NEW"}
    served.api.patch(path, json=edits).raise_for_status()
    make_source(served.folder / "long", 500)
    run = served.submit(source=f"{served.folder}/long", output=f"{served.folder}/stopped", **QUICK).json()
    wait_for(served.actors)
    before = served.deployment()
    assert before["global_concurrency_limit"]["active_slots"] == 1
    family = served.process.children(recursive=True)
    served.process.send_signal(signal.SIGINT)
    assert served.process.wait(60) == 0
    assert not psutil.wait_procs(family, 15)[1] or all_ended(family), [
        one.cmdline() for one in family if not all_ended([one])
    ]

    served.start()
    served.wait(run["id"], "CANCELLED", seconds=0)
    assert "RUNNING" not in {step["state_type"] for step in served.of_run(run["id"], "task_runs")}
    after = served.deployment()
    assert {name: after[name] for name in edits} == {name: before[name] for name in edits}
    assert (after["description"], after["job_variables"]) == ("Ours.", edits["job_variables"])
    assert [after["global_concurrency_limit"][name] for name in ("limit", "active_slots")] == [1, 0]
    (kept,) = after["schedules"]
    assert (kept["schedule"]["cron"], kept["active"]) == ("0 3 29 2 *", True)
    assert kept["parameters"] == schedule["parameters"]
    assert served.deployment(flow="evaluate")["schedules"][0]["parameters"] == {"dataset": "a"}
