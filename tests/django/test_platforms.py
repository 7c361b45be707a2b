"""ECS against moto, and Heroku against a stand-in built from its API reference."""

import json
import sys
import uuid

import boto3
import pytest
import requests
from botocore.stub import Stubber
from werkzeug import Response

from celery_qrot.scalers import CannotShrink
from celery_qrot.scalers.ecs import ECS
from celery_qrot.scalers.heroku import Heroku


@pytest.fixture
def ecs(moto):
    endpoint, cluster = f"http://{moto}", uuid.uuid4().hex
    client = boto3.client("ecs", endpoint_url=endpoint)
    client.create_cluster(clusterName=cluster)
    container = {"name": "worker", "image": "none", "memory": 1}
    client.register_task_definition(family="worker", containerDefinitions=[container])
    client.create_service(cluster=cluster, serviceName="w", taskDefinition="worker", desiredCount=0)
    return ECS(cluster, "w", endpoint_url=endpoint)


def test_ecs_counts_are_absolute(ecs):
    assert ecs.count() == 0
    ecs.scale(3, [])
    ecs.scale(3, [])
    assert ecs.count() == 3
    ecs.scale(0, [])
    assert ecs.count() == 0


def test_ecs_holds_when_workers_cannot_be_matched_to_tasks(ecs):
    ecs.scale(2, [])
    with pytest.raises(CannotShrink, match="QROT_REPLICA"):
        ecs.scale(1, ["somewhere"])
    assert ecs.count() == 2


@pytest.mark.parametrize("refused", [False, True])
def test_ecs_protects_the_tasks_that_stay_before_it_shrinks(ecs, refused):
    """moto has no task protection. botocore's stubs check calls against the API's own model."""
    arns, cluster = [f"arn:aws:ecs:::task/c/{number}" for number in range(12)], ecs._cluster
    addresses = ([{"name": "privateIPv4Address", "value": f"10.0.0.{n}"}] for n in range(12))
    tasks = [{"taskArn": arn, "attachments": [{"details": next(addresses)}]} for arn in arns]
    protect = {"cluster": cluster, "protectionEnabled": True, "expiresInMinutes": 5}
    with Stubber(ecs._ecs) as stub:
        expect = stub.add_response
        for _ in range(2):
            expect("describe_services", {"services": [{"deployments": [{}]}]})
        expect("list_tasks", {"taskArns": arns})
        expect("describe_tasks", {"tasks": tasks})
        if refused:
            expect("update_task_protection", {"failures": [{"reason": "DEPLOYMENT_BLOCKED"}]})
            with pytest.raises(CannotShrink, match="DEPLOYMENT_BLOCKED"):
                ecs.scale(11, ["11"])
            return
        expect("update_task_protection", {}, {**protect, "tasks": arns[:10]})
        expect("update_task_protection", {}, {**protect, "tasks": arns[10:11]})
        release = {"cluster": cluster, "protectionEnabled": False, "tasks": arns[11:]}
        expect("update_task_protection", {}, release)
        expect("update_service", {}, {"cluster": cluster, "service": "w", "desiredCount": 11})
        ecs.scale(11, ["ip-10-0-0-11.ec2.internal"])
        stub.assert_no_pending_responses()


def test_ecs_holds_while_it_would_rebalance_zones_afterwards(ecs):
    with Stubber(ecs._ecs) as stub:
        stub.add_response(
            "describe_services", {"services": [{"availabilityZoneRebalancing": "ENABLED"}]}
        )
        with pytest.raises(CannotShrink, match="availabilityZoneRebalancing to DISABLED"):
            ecs.scale(1, ["a"])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ImportError, match=r"\[ecs\] extra"):
        ECS("cluster", "service")


@pytest.fixture
def formation(httpserver):
    state = {"quantity": 1, "calls left": 4500}

    def handle(request):
        if request.headers["Authorization"] != "Bearer hunter2":
            return Response('{"id": "unauthorized"}', 401)
        if not state["calls left"]:
            return Response('{"id": "rate_limit"}', 429)
        state["calls left"] -= 1
        state.update(request.json if request.method == "PATCH" else {})
        body = json.dumps({"type": "worker", "quantity": state["quantity"]})
        return Response(body, headers={"RateLimit-Remaining": state["calls left"]})

    accept = {"Accept": "application/vnd.heroku+json; version=3"}
    httpserver.expect_request("/apps/shop/formation/worker", headers=accept).respond_with_handler(
        handle
    )
    return state


def heroku(httpserver, token="hunter2"):
    return Heroku("shop", token=token, url=httpserver.url_for("").rstrip("/"))


def test_heroku_sets_the_formation_and_knows_which_dynos_go_first(httpserver, formation):
    scaler = heroku(httpserver)
    scaler.scale(10, [])
    assert scaler.count() == formation["quantity"] == 10
    assert scaler.removal_order(["worker.9", "worker.10"]) == ["worker.10", "worker.9"]
    assert scaler.removal_order(["worker-5d8f9c7b6-x2x4z"]) is None  # Fir.
    with pytest.raises(CannotShrink, match=r"worker\.N"):
        scaler.removal_order(["worker.1", "run.4711"])
    with pytest.raises(requests.HTTPError, match="401"):
        heroku(httpserver, "wrong").count()


@pytest.mark.parametrize("left", [0, 50])
def test_heroku_backs_off_at_or_near_the_rate_limit(httpserver, formation, left):
    scaler, formation["calls left"] = heroku(httpserver), left
    with pytest.raises((requests.HTTPError, RuntimeError)):
        for _ in range(2):
            scaler.count()
    with pytest.raises(RuntimeError, match="rate limit"):
        scaler.count()
    assert len(httpserver.log) == 1
