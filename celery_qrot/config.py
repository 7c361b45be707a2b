"""The QROT setting, checked."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple

from celery.schedules import ParseException, crontab
from pydantic import (
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

TIMEFRAME_HOURS = {
    "R1H": 1, "R4H": 4, "R8H": 8, "R12H": 12, "R24H": 24, "R48H": 48, "R7D": 168, "R30D": 720,
}  # fmt: skip


def _seconds(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number of seconds or a timedelta")
    return value.total_seconds() if isinstance(value, timedelta) else value


Seconds = Annotated[float, Field(gt=0, le=30 * 86400), BeforeValidator(_seconds)]
Slots = Annotated[int, Field(ge=0, le=100_000)]
Name = Annotated[str, Field(min_length=1, max_length=255)]


def _conflict(message: str, fix: str) -> PydanticCustomError:
    return PydanticCustomError("conflict", "{message}", {"message": message, "fix": fix})


def matches(queue: str, pattern: str) -> bool:
    return queue == pattern or fnmatchcase(queue, pattern)


def is_pattern(name: str) -> bool:
    return not set(name).isdisjoint("*?[")


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=str.upper, frozen=True, arbitrary_types_allowed=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        known = [name.upper() for name in cls.model_fields]
        for key in data if isinstance(data, dict) else ():
            if key not in known:
                close = difflib.get_close_matches(str(key).upper(), known, n=1)
                fix = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
                context = {"key": repr(key), "fix": fix}
                raise PydanticCustomError("unknown_key", "has no key {key}", context)
        return data


class Scaler(Section):
    backend: str
    options: dict[str, Any] = Field(default={}, repr=False)

    @property
    def secrets(self) -> list[str]:
        secret = re.compile("token|secret|key|pass", re.IGNORECASE)
        return [str(value) for key, value in self.options.items() if value and secret.search(key)]


class Floor(Section):
    cron: crontab
    duration: Seconds
    min_concurrency: Slots

    @field_validator("cron", mode="before")
    @classmethod
    def _parse(cls, value: Any) -> Any:
        try:
            return crontab.from_string(value) if isinstance(value, str) else value
        except ValueError, ParseException:
            raise ValueError(
                'should be a crontab, or five fields as in "0 9 * * mon-fri"'
            ) from None


class Pool(Section):
    queues: dict[Name, Seconds | None] = Field(default={"celery": None}, min_length=1)
    target_wait: Seconds | None = None
    min_concurrency: Slots = 1
    max_concurrency: Annotated[Slots, Field(ge=1)] | None = None
    floors: list[Floor] = []
    scaler: Scaler | None = None
    replica_concurrency: Annotated[Slots, Field(ge=1)] | None = None
    shutdown_grace: Seconds | None = None

    @field_validator("queues", mode="before")
    @classmethod
    def _as_targets(cls, value: Any) -> Any:
        if isinstance(value, list | tuple | set) and all(isinstance(q, str) for q in value):
            return dict.fromkeys(value)
        if not isinstance(value, dict):
            raise ValueError("should be a list of queue names, or a dict of names and targets")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Pool:
        if self.max_concurrency is None:
            if self.scaler:
                raise _conflict("has a SCALER but no limit", "Set MAX_CONCURRENCY.")
            return self
        lows = {
            "MIN_CONCURRENCY": self.min_concurrency,
            "a MIN_CONCURRENCY in FLOORS": max((f.min_concurrency for f in self.floors), default=0),
            "REPLICA_CONCURRENCY": self.replica_concurrency or 0,
        }
        for key, low in lows.items():
            if low > self.max_concurrency:
                raise _conflict(
                    f"has {key} above MAX_CONCURRENCY", "Lower it, or raise the maximum."
                )
        return self


class AppSignal(Section):
    app_id: str = Field(default_factory=lambda: os.environ.get("APPSIGNAL_APP_ID", ""))
    token: SecretStr = Field(
        default_factory=lambda: SecretStr(os.environ.get("APPSIGNAL_API_TOKEN", ""))
    )
    api: Literal["rest", "graphql"] = "rest"
    timeframe: str = "R24H"
    url: str = Field(default="https://appsignal.com", pattern="^https?://.")
    prefer: bool = False

    @field_validator("timeframe")
    @classmethod
    def _offered(cls, value: str) -> str:
        if value not in TIMEFRAME_HOURS:
            raise ValueError(f"should be one of {', '.join(TIMEFRAME_HOURS)}")
        return value


class Config(Section):
    target_wait: Seconds = 30.0
    queue_targets: dict[Name, Seconds] = {}
    pools: dict[Name, Pool] = {}
    max_total_concurrency: Annotated[Slots, Field(ge=1)] | None = None
    dry_run: bool = False
    default_duration: Seconds = 1.0
    task_durations: dict[str, Seconds] = {}
    history_days: float = Field(default=14, gt=0, le=3650)
    worker_metrics_port: int | None = Field(default=None, ge=1, le=65535)
    worker_metrics_host: str = "127.0.0.1"
    metrics_token: SecretStr | None = None
    alert_webhook: SecretStr | None = None
    appsignal: AppSignal | None = Field(
        default_factory=lambda: found if (found := AppSignal()).app_id and found.token else None
    )

    @field_validator("alert_webhook")
    @classmethod
    def _a_url(cls, value: SecretStr | None) -> SecretStr | None:
        try:
            if value:
                TypeAdapter(AnyHttpUrl).validate_python(value.get_secret_value())
        except ValidationError:
            raise ValueError("should be a URL like https://host/path") from None
        return value

    @model_validator(mode="after")
    def _within_budget(self) -> Config:
        least = sum(pool.min_concurrency for pool in self.pools.values())
        if least > (self.max_total_concurrency or least):
            message = "has pools whose MIN_CONCURRENCY adds up to more than MAX_TOTAL_CONCURRENCY"
            raise _conflict(message, "Lower the minimums, or raise the budget.")
        return self

    @model_validator(mode="after")
    def _distinct_pools(self) -> Config:
        seen: dict[frozenset[str], str] = {}
        for name, pool in self.pools.items():
            if (other := seen.setdefault(frozenset(pool.queues), name)) != name:
                message = f"has POOLS {other!r} and {name!r} with the same QUEUES"
                raise _conflict(message, "Merge them: a worker's queues decide its pool.")
        return self

    def target_for(self, queue: str) -> float:
        """A queue that several pools serve has the tightest of their targets."""
        own = _target_in(self.queue_targets, queue)
        targets = (
            _target_in(pool.queues, queue) or own or pool.target_wait or self.target_wait
            for pool in self.pools.values()
            if any(matches(queue, pattern) for pattern in pool.queues)
        )
        return min(targets, default=own or self.target_wait)

    def tightest_target(self, queues: Iterable[str]) -> float:
        return min(map(self.target_for, queues), default=self.target_wait)


class StandaloneConfig(Config):
    """`app.conf.qrot`, for Celery without a Django project."""

    database: SecretStr = SecretStr("sqlite:///qrot.sqlite3")

    @property
    def database_name(self) -> str:
        return self.database.get_secret_value().partition("?")[0].rpartition("/")[2]


def _target_in(targets: Mapping[str, float | None], queue: str) -> float | None:
    """Its own name comes before any pattern, and a tighter pattern before a looser one."""
    matching = (target for pattern, target in targets.items() if matches(queue, pattern))
    return targets.get(queue) or min(filter(None, matching), default=None)


class Problem(NamedTuple):
    id: str
    message: str
    fix: str


class BadSettings(ValueError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(f"({p.id}) {p.message} {p.fix}" for p in problems))
        self.problems = problems


def parse[C: Config](values: Any, kind: type[C], name: str = "QROT") -> C:
    try:
        config = kind.model_validate(values)
    except ValidationError as error:
        problems = [_problem(details, name) for details in error.errors()]
    else:
        return config
    # Raised out here because pydantic's own error quotes values, which may be secrets.
    raise BadSettings(problems)


def _problem(details: ErrorDetails, name: str) -> Problem:
    where = name + "".join(f"[{part!r}]" for part in details["loc"])
    message = re.sub("^(Input|Value error,) | or instance of .*", "", details["msg"])
    number = {"unknown_key": "E001", "conflict": "E003"}.get(details["type"], "E002")
    fix = details.get("ctx", {}).get("fix", "Change it, or leave it out if it has a default.")
    if details["type"] == "missing":
        message, fix = "is missing", "Add it."
    return Problem(f"celery_qrot.{number}", f"{where} {message}.", fix)
