"""Bad settings, as system checks and as a refusal to start."""

import inspect
from collections.abc import Iterator
from typing import Any

from django.core import checks
from django.utils.module_loading import import_string

from ..config import BadSettings, Config, Problem
from ..scalers import ReplicaScaler
from ..text import describe
from .settings import config


def problems() -> list[Problem]:
    try:
        return list(_scaler_problems(config()))
    except BadSettings as error:
        return error.problems


def check_settings(**_: Any) -> list[checks.CheckMessage]:
    return [checks.Error(p.message, hint=p.fix, id=p.id) for p in problems()]


def refuse_bad_settings(**_: Any) -> None:
    # Celery drops the results of system checks, and swallows a signal handler's exceptions.
    if found := problems():
        raise SystemExit(str(BadSettings(found)))


def _scaler_problems(conf: Config) -> Iterator[Problem]:
    for name, pool in conf.pools.items():
        if not pool.scaler:
            continue
        try:
            backend = import_string(pool.scaler.backend)
            if not issubclass(backend, ReplicaScaler) or inspect.isabstract(backend):
                raise TypeError("BACKEND is not a complete ReplicaScaler")
            inspect.signature(backend).bind(**pool.scaler.options)
        except (ImportError, TypeError) as error:
            yield Problem(
                "celery_qrot.E004",
                f"QROT['POOLS'][{name!r}]['SCALER'] cannot be built: {describe(error)}.",
                "Give BACKEND the dotted path of a ReplicaScaler, and OPTIONS its arguments.",
            )
