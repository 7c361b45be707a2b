"""One contract for every reader, on the real server."""

import gc
import subprocess
import time
import uuid
from contextlib import ExitStack, closing

import psutil
import pytest
from celery import Celery, signals
from redis import Redis

from celery_qrot import stamp
from celery_qrot.brokers import Queues
from celery_qrot.brokers.control import Control

from .. import servers
from ..servers import program, wait_for

signals.before_task_publish.connect(stamp.add, weak=False)


def tls(folder, stack):
    key, certificate, port = folder / "key.pem", folder / "cert.pem", servers.free_port()
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request, *subject], check=True, capture_output=True)
    files = ["--tls-cert-file", certificate, "--tls-key-file", key]
    stack.enter_context(
        servers.Redis(folder, "--tls-port", port, *files, "--tls-auth-clients", "no")
    )
    return f"rediss://localhost:{port}?ssl_cert_reqs=required&ssl_ca_certs={certificate}", {}


def unix_socket(folder, stack):
    stack.enter_context(servers.Redis(folder, "--unixsocket", folder / "s"))
    return f"redis+socket://{folder}/s", {}


def sentinel(folder, stack):
    port = stack.enter_context(servers.sentinel(folder, stack.enter_context(servers.Redis(folder))))
    return f"sentinel://127.0.0.1:{port}", {"master_name": "main", "global_keyprefix": "shop:"}


def valkey(folder, stack):
    binary = program("valkey-server", servers.TOOLS / "valkey/bin")
    return stack.enter_context(servers.Redis(folder, binary=binary)).url, {}


def prefixed(folder, stack):
    options = {"global_keyprefix": "shop:", "sep": ":", "priority_steps": list(range(10))}
    return stack.enter_context(servers.Redis(folder)).url, options


def plain(folder, stack):
    return stack.enter_context(servers.Redis(folder)).url, {}


def connect(url, options=None, **conf):
    app = Celery(broker=url, set_as_current=False, fixups=[])
    app.conf.update(broker_transport_options=options or {}, **conf)
    return app


class Contract:
    @pytest.fixture
    def queue(self):
        return uuid.uuid4().hex

    @pytest.fixture
    def broker(self, app):
        with app, closing(Queues(app)) as broker:
            yield broker

    def length(self, broker, queue):
        return sum(lane.length for lane in broker.read([queue]))

    def test_a_queue_that_does_not_exist_is_empty_and_reading_goes_on(self, app, broker, queue):
        assert self.length(broker, "absent") == 0
        app.send_task("a", queue=queue)
        wait_for(lambda: self.length(broker, queue) == 1)

    def test_reading_counts_every_message_and_changes_nothing(self, app, broker, queue):
        sent = [app.send_task("a", queue=queue).id for _ in range(12)]
        wait_for(lambda: self.length(broker, queue) == 12)
        assert [self.length(broker, queue) for _ in range(3)] == [12] * 3
        with app.connection_for_read() as connection:
            bound = app.amqp.queues[queue](connection.default_channel)
            bound.declare()
            messages = [bound.get(no_ack=True) for _ in sent]
        assert [message.headers["id"] for message in messages] == sent
        assert not any(message.delivery_info.get("redelivered") for message in messages)
        wait_for(lambda: self.length(broker, queue) == 0)


class TestRedis(Contract):
    @pytest.fixture(params=[plain, prefixed, sentinel, tls, unix_socket, valkey])
    def app(self, request, tmp_path_factory):
        with ExitStack() as stack:
            yield connect(*request.param(tmp_path_factory.mktemp("r"), stack))

    def test_every_priority_and_serializer_is_read(self, app, broker, queue):
        before = time.time()
        app.send_task("low", queue=queue, priority=9, serializer="pickle", compression="zlib")
        app.send_task("later", queue=queue, countdown=100, expires=200)
        first, last = (lane.sample[0] for lane in broker.read([queue]))
        assert (first.task, last.task) == ("later", "low")
        assert before <= last.published_at <= first.published_at < first.eta < first.expires


class TestRabbitMQ(Contract):
    @pytest.fixture(params=["classic", "quorum"])
    def app(self, request, rabbitmq, queue):
        queues = {queue: {"queue_arguments": {"x-queue-type": request.param}}}
        return connect(rabbitmq, {"confirm_publish": True}, task_queues=queues)


class TestSQS(Contract):
    @pytest.fixture
    def app(self, moto):
        return connect(f"sqs://dummy:dummy@{moto}", {"is_secure": False, "wait_time_seconds": 0})

    def test_messages_in_flight_are_seen_and_no_queue_is_created(self, app, broker, queue):
        for _ in range(3):
            app.send_task("a", queue=queue)
        with app.connection_for_read() as connection:
            sqs = connection.default_channel.sqs()
            sqs.receive_message(QueueUrl=sqs.get_queue_url(QueueName=queue)["QueueUrl"])
            lanes = {lane.queue: lane for lane in broker.read([queue, "absent"])}
            assert (lanes[queue].length, lanes[queue].in_flight) == (2, 1)
            assert "QueueUrls" not in sqs.list_queues(QueueNamePrefix="absent")

    def test_a_queue_that_is_not_predefined_is_empty(self, app, moto, queue):
        app.send_task("a", queue=queue)
        with app.connection_for_read() as connection:
            url = connection.default_channel.sqs().get_queue_url(QueueName=queue)["QueueUrl"]
        keys = {"access_key_id": "dummy", "secret_access_key": "dummy"}
        options = {"is_secure": False, "predefined_queues": {queue: {"url": url, **keys}}}
        with closing(Queues(connect(f"sqs://dummy:dummy@{moto}", options))) as broker:
            assert sum(lane.length for lane in broker.read([queue, "celery"])) == 1

    def test_a_fifo_queue_is_known_to_be_served_in_turn(self, app, broker, queue):
        app.send_task("a", queue=f"{queue}.fifo")
        assert [(lane.length, lane.serial) for lane in broker.read([f"{queue}.fifo"])] == [
            (1, True)
        ]


class TestAnotherTransport(Contract):
    @pytest.fixture
    def app(self):
        return connect("memory://")


def test_a_long_redis_queue_is_sampled_and_the_sample_is_carried_on(redis):
    app, client = connect(redis.url), Redis.from_url(redis.url)
    for task in "ab":
        app.send_task(task)
    b, a = client.lrange("celery", 0, -1)
    client.lpush("celery", *[a] * 29_999, *[b] * 19_999)
    app.send_task("newest")
    with closing(Queues(app)) as broker:
        [first] = broker.read(["celery"])
        client.rpop("celery", 10_000)
        [second] = broker.read(["celery"])
    assert len(first.sample) < 9000
    assert (second.length, second.taken) == (40_001, 10_000)
    assert len({at - 10_000 for at in first.sample} & set(second.sample)) > len(first.sample) / 2
    tasks = {at: message.task for at, message in second.sample.items() if at < 40_000}
    assert all(task == ("a" if at <= 20_000 else "b") for at, task in tasks.items())


def test_each_cold_look_at_a_long_queue_reads_thousands_of_other_windows(redis, monkeypatch):
    monkeypatch.setattr("celery_qrot.brokers.redis.MOST_SECONDS_COLD", 60)
    app, client, samples = connect(redis.url), Redis.from_url(redis.url), []
    app.send_task("a")
    client.lpush("celery", *[client.lindex("celery", 0)] * 100_000)
    for _ in range(2):
        with closing(Queues(app)) as broker:
            samples.append(set(broker.read(["celery"])[0].sample))
    assert min(map(len, samples)) > 7500
    assert samples[0] != samples[1]


def test_a_broker_that_keeps_failing_leaves_no_files_open(redis, monkeypatch):
    monkeypatch.setattr("celery_qrot.brokers.control.REPLY_TIMEOUT", 0.01)
    broker, open_files = Control(connect(redis.url)), []
    for _ in range(6):
        broker.ask("ping", {})
        redis.process.kill()
        broker.close(politely=False)
        redis.start()
        gc.collect()
        open_files.append(psutil.Process().num_fds())
    assert open_files[-1] <= open_files[0]
