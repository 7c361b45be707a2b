"""Times are seconds since the epoch, so that USE_TZ and daylight saving cannot change them."""

from django.db import models


class Pool(models.Model):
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


class Sample(models.Model):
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
    worked = models.FloatField()
    arrived = models.FloatField()
    arrived_work = models.FloatField()
    started = models.IntegerField()
    late = models.IntegerField()

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["pool", "at"], name="qrot_sample_pool_at")]

    def __str__(self) -> str:
        return f"{self.pool_id} at {self.at}"


class Decision(models.Model):
    """A change of size, or a new reason for holding."""

    pool = models.ForeignKey(Pool, models.CASCADE, db_index=False)
    at = models.FloatField()
    current = models.IntegerField()
    desired = models.IntegerField()
    reached = models.IntegerField(null=True)
    formula = models.BigIntegerField()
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


class Task(models.Model):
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


class CachedValue(models.Model):
    """What one `qrot_scale` fetched, for the next."""

    key = models.CharField(max_length=32, primary_key=True)
    value = models.TextField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
