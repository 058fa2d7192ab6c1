"""The deployment files, as far as they can be read without a container engine."""

import re
from itertools import product
from pathlib import Path

import pytest
import yaml

from pabal.domain.messages import LANES
from pabal.framework.roles import ROLES
from pabal.settings import BadSettings, load_settings

DEPLOY = Path(__file__).parents[2] / "deploy"
KUBERNETES = DEPLOY / "kubernetes"
IMAGE = dict(re.findall(r"(PABAL_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))
SECRET = {"PABAL_REDIS__URL": "redis://redis", "PABAL_DATABASE__URL": "postgresql://db/pabal"}


def outlasts_a_drain(seconds, settings):
    return seconds >= 2 * (max(lane.time_limit for lane in settings.lanes.values()) + 5)


@pytest.mark.parametrize("given", [{}, {"PABAL_DATA_DIR": ""}])
def test_the_image_refuses_the_embedded_default(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadSettings, match=r"data_dir: is not set.*PABAL_DATA_DIR"):
        load_settings(None, IMAGE | given)


def test_the_image_takes_a_data_dir_from_a_variable_or_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_settings(None, IMAGE | {"PABAL_DATA_DIR": "/volume"}).data_dir == Path("/volume")
    Path("pabal.toml").write_text('data_dir = "/other"')
    assert load_settings(None, IMAGE).data_dir == Path("/other")


def test_compose_gives_a_whole_cluster_and_publishes_only_to_loopback():
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    pabal = services["pabal"]
    settings = load_settings(DEPLOY / "config" / "pabal.toml", IMAGE | pabal["environment"])
    assert settings.kafka == {"bootstrap.servers": "kafka:9092"}
    assert settings.listen == "0.0.0.0:8080"
    assert outlasts_a_drain(int(pabal["stop_grace_period"].removesuffix("s")), settings)
    assert "--maxmemory-policy noeviction" in " ".join(services["redis"]["command"])
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert ports == ["127.0.0.1:8080:8080"]


def test_pods_find_their_settings_and_credentials_and_have_time_to_drain():
    settings = load_settings(KUBERNETES / "pabal.toml", IMAGE | SECRET)
    pod = yaml.safe_load((KUBERNETES / "pod.yaml").read_text())["spec"]["template"]["spec"]
    [container] = pod["containers"]
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert settings.providers["android"].settings.credentials_file.parent == mounts["credentials"]
    assert f"WORKDIR {mounts['settings']}\n" in (DEPLOY / "Dockerfile").read_text()
    assert container["ports"][0]["containerPort"] == settings.host_and_port[1]
    assert outlasts_a_drain(pod["terminationGracePeriodSeconds"], settings)


def test_the_deployments_run_every_role_of_every_lane_once():
    served = []
    for deployment in yaml.safe_load_all((KUBERNETES / "deployments.yaml").read_text()):
        _, *arguments = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        options = {"--lanes": ",".join(LANES)} | dict(each.split("=") for each in arguments)
        served += product(options["--roles"].split(","), options["--lanes"].split(","))
    assert sorted(served) == sorted(product(ROLES, LANES))
