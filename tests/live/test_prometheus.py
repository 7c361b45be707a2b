"""Both endpoints, and the shipped rules and dashboard, on a real Prometheus."""

import json
import os
import signal
import socket
import subprocess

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
    wait_for(lambda: keys <= scrape(port).keys())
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
