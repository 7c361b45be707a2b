"""Both endpoints, and the shipped rules and dashboard, on a real Prometheus."""

import json
import os
import signal
import socket
import subprocess

import pytest
import requests
import yaml
from prometheus_client.parser import text_string_to_metric_families

from ..servers import Process, free_port, listening, program, wait_for
from ..site import ROOT

DEPLOY = ROOT / "docs/deploy"


def scrape(port):
    families = text_string_to_metric_families(requests.get(f"http://127.0.0.1:{port}/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


def test_prometheus_scrapes_both_endpoints_and_keeps_a_killed_workers_time(deploy, tmp_path):
    promtool, metrics, port = program("promtool"), free_port(), free_port()
    fleet = {"MAX_CONCURRENCY": 4, "SCALER": {"BACKEND": "celery_qrot.scalers.published.Published"}}
    site = deploy({"WORKER_METRICS_PORT": metrics, "METRICS_TOKEN": "t", "POOLS": {"main": fleet}})
    worker, web = site.worker("-c", "2"), site.web()
    site.beat()
    site.send(1, 600, "long")
    site.send(3, 0)
    site.until(lambda status: status["running"] == 1 and not status["queued"], "main")
    for url in (f"http://127.0.0.1:{metrics}/metrics", f"http://{web}/qrot/metrics"):
        page = requests.get(url, headers={"Authorization": "Bearer t"}).content
        subprocess.run([promtool, "check", "metrics"], input=page, check=True)
    subprocess.run([promtool, "check", "rules", DEPLOY / "alerts.yml"], check=True)

    pools = {"metrics_path": "/qrot/metrics", "authorization": {"credentials": "t"}}
    jobs = [
        {"job_name": "workers", "static_configs": [{"targets": [f"127.0.0.1:{metrics}"]}]},
        {"job_name": "pools", "static_configs": [{"targets": [web]}], **pools},
    ]
    config = tmp_path / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]

    def query(expression):
        reply = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": expression})
        return [float(row["value"][1]) for row in reply.json()["data"]["result"]]

    command = [program("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"]
    with Process(command, tmp_path / "prometheus.log") as server:
        server.until(lambda: "ready to receive" in server.output)
        worked = 'qrot_task_worked_seconds_total{task="long",queue="celery"}'
        wait_for(lambda: query(f"count_over_time({worked}[5m]) > 3"), every=0.5)
        assert query(f"resets({worked}[5m]) == 0 and changes({worked}[5m]) >= 3")
        for panel in json.loads((DEPLOY / "grafana.json").read_text())["panels"]:
            for target in panel["targets"]:
                filled = target["expr"].replace("$pool", ".*").replace("$__rate_interval", "5m")
                wait_for(lambda: query(filled))  # noqa: B023
        [trigger] = yaml.safe_load((DEPLOY / "keda.yml").read_text())["spec"]["triggers"]
        assert query(trigger["metadata"]["query"]) == [1]
        [before] = query(worked)
        worker.kill()
        wait_for(lambda: query('up{job="workers"} == 0'))
        assert query(f"max_over_time({worked}[5m])")[0] >= before > 0


def test_a_killed_childs_seconds_stop_growing_and_outcomes_are_counted(deploy):
    port = free_port()
    site = deploy({"WORKER_METRICS_PORT": port})
    site.worker("-c", "4")
    wait_for(lambda: listening(port))
    site.send(1, 600, "long")
    [[*_, pid]] = wait_for(lambda: site.events("start"))
    worked = "qrot_task_worked_seconds_total", "celery", "long"
    first = wait_for(lambda: scrape(port).get(worked))
    assert scrape(port)[worked] > first
    assert scrape(port)["qrot_worker_busy_slots",] == 1
    os.kill(int(pid), signal.SIGKILL)
    site.app.send_task("fail", [0])
    site.app.send_task("again")
    site.send(1, 60, "overrun")
    ends = ["long lost", "fail failure", "again retry", "again success", "overrun timeout"]
    keys = {("qrot_tasks_finished_total", *sorted(["celery", *end.split()])) for end in ends}
    wait_for(lambda: all(map(scrape(port).get, keys)))  # "lost" is there from the start, at 0.
    assert first < scrape(port)[worked] == scrape(port)[worked]
    assert scrape(port)["qrot_worker_busy_slots",] == 0


def test_a_taken_port_moves_a_worker_to_the_next_on_loopback_only(deploy):
    port = free_port()
    site = deploy({"WORKER_METRICS_PORT": port})
    with socket.create_server(("127.0.0.1", port)):
        for offset in (1, 2):
            worker = site.worker("-c", offset, name=f"w{offset}")
            wait_for(lambda: listening(port + offset))  # noqa: B023
            wait_for(lambda: scrape(port + offset)["qrot_worker_slots",] == offset)  # noqa: B023
            assert f"Serving metrics on 127.0.0.1:{port + offset}" in worker.output


UP = {"qrot_database_up": "1x30"}
LOST = 'qrot_tasks_finished_total{task="a",outcome="lost"}'
STALE, WAIT, TARGET = (
    f'qrot_pool_{name}{{pool="p"}}'
    for name in ("stale", "oldest_wait_seconds", "target_wait_seconds")
)


@pytest.mark.parametrize(
    ("series", "firing"),
    [
        ({**UP, STALE: "0x30", WAIT: "5x30", TARGET: "30x30", LOST: "0x30"}, []),
        ({**UP, STALE: "0x30", WAIT: "50x30", TARGET: "30x30"}, ["QrotTasksAreLate"]),
        ({**UP, STALE: "1x30", WAIT: "50x30", TARGET: "30x30"}, ["QrotTicksHaveStopped"]),
        ({**UP, STALE: "0x5 1x1 stale"}, []),
        ({"qrot_database_up": "1x10 0x20"}, ["QrotPoolsCannotBeRead"]),
        ({"qrot_database_up": "1x10 stale"}, ["QrotPoolsCannotBeRead"]),
        ({**UP, LOST: "_x15 1x15"}, ["QrotTasksAreBeingLost"]),
        ({**UP, LOST: "0x15 1x15"}, ["QrotTasksAreBeingLost"]),
        ({**UP, LOST: "1x30"}, []),
        ({**UP, 'qrot_pool_held_back{pool="p",limit="cores"}': "1x30"}, ["QrotPoolAtItsLimit"]),
        (
            {**UP, STALE: "0x30", 'qrot_pool_stranded_tasks{pool="p"}': "3x30"},
            ["QrotTasksAreStranded"],
        ),
    ],
)
def test_the_shipped_rules_fire_when_they_should_and_only_then(tmp_path, series, firing):
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "20m"}
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{**query, "exp_samples": expected}],
    }
    (path := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [case]})
    )
    subprocess.run([program("promtool"), "test", "rules", path], check=True)
