"""Times are seconds since the epoch, so that USE_TZ and daylight saving cannot change them."""

from typing import Any

from django.db import models, router


class OnPrimary(models.Manager[Any]):
    """Leases and controls must read what was just written, which a read replica may not have."""

    def get_queryset(self) -> Any:
        return super().get_queryset().using(self._db or router.db_for_write(self.model))


class Model(models.Model):
    objects = OnPrimary()

    class Meta:
        abstract = True


REPORTED = (
    "seconds",
    "slot_seconds",
    "saved_seconds",
    "saved_megabyte_seconds",
    "started",
    "late",
    "arrived_work",
)


class Pool(Model):
    key = models.CharField(max_length=32, unique=True)
    name = models.CharField(max_length=255)
    # Written by the tick that holds the lease, which runs on the database's clock.
    owner = models.CharField(max_length=32, default="")
    lease_until = models.DateTimeField(null=True)
    ticked_at = models.FloatField(default=0)
    memory = models.TextField(default="{}")
    status = models.TextField(default="")
    # Written from the admin.
    paused = models.BooleanField(default=False)
    pinned_size = models.PositiveIntegerField(null=True)
    pinned_floor = models.PositiveIntegerField(null=True)
    pinned_until = models.FloatField(default=0)

    class Meta:
        default_permissions = ("view",)
        permissions = [("control_pool", "Can pause and pin pools")]

    def __str__(self) -> str:
        return self.name


class Sample(Model):
    """The `seconds` up to `at`: one tick, or a minute of older ones. Levels are peaks."""

    pool = models.ForeignKey(Pool, models.CASCADE, db_index=False)
    at = models.BigIntegerField()
    merged = models.BooleanField(default=False)
    size = models.IntegerField()
    busy = models.IntegerField()
    minimum = models.IntegerField()
    maximum = models.IntegerField()
    queued = models.BigIntegerField()
    backlog = models.FloatField()
    wait = models.FloatField()
    target = models.FloatField()
    seconds = models.FloatField()
    slot_seconds = models.FloatField()
    # Against a pool held at its maximum. With defaults, so that an older beat can still write.
    saved_seconds = models.FloatField(db_default=0)
    saved_megabyte_seconds = models.FloatField(db_default=0)
    worked = models.FloatField()
    arrived = models.FloatField()
    arrived_work = models.FloatField()
    started = models.IntegerField()
    late = models.IntegerField()

    class Meta:
        default_permissions = ()
        # Pools' rows are interleaved, so without these columns a report reads the table once each.
        indexes = [models.Index(fields=["pool", "at", *REPORTED], name="qrot_sample_report")]

    def __str__(self) -> str:
        return f"{self.pool_id} at {self.at}"


class Decision(Model):
    """A change of size, or a new reason for holding."""

    pool = models.ForeignKey(Pool, models.CASCADE, db_index=False)
    at = models.FloatField()
    current = models.IntegerField()
    desired = models.IntegerField()
    reached = models.IntegerField(null=True)
    formula = models.BigIntegerField()
    observed = models.BooleanField(db_default=True)  # Otherwise the next four are unknown.
    queued = models.BigIntegerField()
    running = models.IntegerField()
    backlog_seconds = models.FloatField()
    oldest_wait = models.FloatField()
    dry_run = models.BooleanField()
    rule = models.CharField(max_length=16)
    reason = models.TextField()

    class Meta:
        default_permissions = ("view",)
        indexes = [models.Index(fields=["pool", "at"], name="qrot_decision_pool_at")]

    def __str__(self) -> str:
        return self.reason


class WaitTotals(Model):
    """Counts of waits by task and queue, from the pool's beginning until `at`."""

    pool = models.ForeignKey(Pool, models.CASCADE, db_index=False)
    at = models.FloatField()
    counts = models.TextField(default="{}")

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["pool", "at"], name="qrot_waits_pool_at")]

    def __str__(self) -> str:
        return f"{self.pool_id} at {self.at}"


class LateTasks(Model):
    """Tasks of one name that started late in one minute, for one cause."""

    pool = models.ForeignKey(Pool, models.CASCADE, db_index=False)
    at = models.FloatField()
    task = models.CharField(max_length=255)
    queue = models.CharField(max_length=255)
    tasks = models.BigIntegerField()
    longest_wait = models.FloatField()
    cause = models.CharField(max_length=32)

    class Meta:
        default_permissions = ()
        verbose_name = verbose_name_plural = "report"
        indexes = [models.Index(fields=["pool", "at"], name="qrot_late_pool_at")]

    def __str__(self) -> str:
        return self.task


class Incident(Model):
    pool = models.ForeignKey(Pool, models.CASCADE)
    kind = models.CharField(max_length=16)
    summary = models.TextField()
    opened_at = models.FloatField()
    closed_at = models.FloatField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.summary


class Task(Model):
    key = models.CharField(max_length=32, unique=True)
    name = models.CharField(max_length=255)
    # The recorded histogram, as JSON. A JSONField's system check would make workers need the
    # database in order to start.
    points = models.TextField(default="[]")
    runs = models.BigIntegerField(default=0)
    mean = models.FloatField()  # Of the estimate in use, which may come from another source.
    spread = models.FloatField()
    source = models.CharField(max_length=16)
    worked = models.FloatField(default=0)  # Halves each day.
    seen_at = models.FloatField()

    class Meta:
        default_permissions = ("view",)

    def __str__(self) -> str:
        return self.name


class CachedValue(Model):
    """What one `qrot_scale` fetched, for the next."""

    key = models.CharField(max_length=32, primary_key=True)
    value = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
