"""The files in deploy/, through the validators that need no Docker engine and no Kubernetes."""

import subprocess

import kubernetes_validate
import yaml

from tests.helpers import ROOT, program

CLUSTER, *PLAIN = yaml.safe_load_all((ROOT / "deploy/kuberay.yaml").read_text())


def test_the_dockerfile_passes_hadolint():
    done = subprocess.run([program("hadolint"), ROOT / "deploy/Dockerfile"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_every_resource_and_pod_template_meets_kubernetes_schemas():
    groups = [CLUSTER["spec"]["headGroupSpec"], *CLUSTER["spec"]["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", **group["template"]} for group in groups]
    for resource in (*PLAIN, *pods):
        assert kubernetes_validate.validate(resource, "1.33", strict=True)


def test_rays_own_reader_finds_gpu_workers_and_a_head_without_cpus():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    kinds = _derive_autoscaling_config_from_ray_cr(CLUSTER)["available_node_types"]
    assert kinds["headgroup"]["resources"]["CPU"] == 0
    assert (kinds["gpu"]["resources"]["GPU"], kinds["gpu"]["resources"]["CPU"]) == (1, 12)
