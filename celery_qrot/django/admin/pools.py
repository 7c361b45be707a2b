import time
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect

from ...recording.status import Status, read_status
from .. import checks
from ..history.pools import current_pools
from ..history.writing import is_locked
from ..models import Incident, Pool
from ..settings import command
from .base import ReadOnlyAdmin
from .charts import RANGES, timeline
from .controls import BUTTONS, CONTROLS, PinForm, fingerprint, pin_in_force, when_effective


class PoolAdmin(ReadOnlyAdmin):
    title = "Pools"

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require_view_permission(request)
        now, problems = time.time(), checks.problems()
        pools = [] if problems else current_pools(now)
        stale = any(status.at and status.state == "stale" for _, status in pools)
        return self.page(
            request,
            "overview",
            problems=problems,
            rows=[
                (pool, status, _states(pool, status, now), status.age(now))
                for pool, status in pools
            ],
            ticked=any(status.at for _, status in pools),
            stale_because=_why_stale() if stale else "",
            notices=sorted({status.notice for _, status in pools} - {""}),
            incidents=_open_incidents(),
        )

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        self.require_view_permission(request)
        if not (pool := self.get_object(request, object_id)):
            raise Http404
        now = time.time()
        status = read_status(pool.status, now)
        may_control = request.user.has_perm("celery_qrot.control_pool")
        form = PinForm(pool, status)
        if request.method == "POST":
            if not may_control:
                raise PermissionDenied
            form = PinForm(pool, status, request.POST)
            if self._control(request, pool, status, form):
                return HttpResponseRedirect(request.get_full_path())
        chosen = key if (key := request.GET.get("range", "")) in RANGES else "1h"
        log = LogEntry.objects.filter(
            content_type=get_content_type_for_model(pool), object_id=pool.pk
        )
        entries = list(log.select_related("user").order_by("-pk")[:20])
        return self.page(
            request,
            "pool",
            title=pool.name,
            pool=pool,
            status=status,
            states=_states(pool, status, now),
            age=status.age(now),
            stale_because=_why_stale() if status.state == "stale" else "",
            incidents=_open_incidents().filter(pool=pool),
            pin=pin_in_force(pool, now),
            paused_by=next((e for e in entries if e.change_message.startswith("Paused")), None),
            pinned_by=next((e for e in entries if e.change_message.startswith("Pinned")), None),
            fingerprint=fingerprint(pool),
            form=form if may_control else None,
            ranges=RANGES,
            chosen=chosen,
            timeline=timeline(pool, status, RANGES[chosen], now),
        )

    def _control(self, request: HttpRequest, pool: Pool, status: Status, form: PinForm) -> bool:
        change = BUTTONS.get(request.POST.get("do", ""))
        if not (change or form.is_valid()):
            causes = " ".join(str(error) for errors in form.errors.values() for error in errors)
            self.message_user(request, f"Not pinned. {causes}", messages.ERROR)
            return False
        fields, message = change or form.change()
        as_shown = request.POST.get("shown", fingerprint(pool)) == fingerprint(pool)
        unchanged = Pool.objects.filter(
            pk=pool.pk, **{name: getattr(pool, name) for name in CONTROLS}
        )
        if as_shown and unchanged.update(**fields):
            self.log_change(request, pool, message)
            self.message_user(request, f"{message} {when_effective(pool, status, fields)}")
        else:
            refusal = "Nothing was done: someone has just changed this pool. Look, then try again."
            self.message_user(request, refusal, messages.ERROR)
        return True


def _states(pool: Pool, status: Status, now: float) -> list[str]:
    """Controls show as soon as they are set, and also while ticks are not coming."""
    controls = {"paused": pool.paused, "overridden": pool.pinned_until > now}
    by_tick = [state for state in status.states if state not in (*controls, "scaling")]
    return [*by_tick, *(state for state, holds in controls.items() if holds)] or ["scaling"]


def _open_incidents() -> Any:
    rows = Incident.objects.filter(closed_at=None).select_related("pool")
    return rows.defer("pool__memory", "pool__status").order_by("opened_at")


def _why_stale() -> str:
    if is_locked():
        return (
            "The database is locked, so ticks are not recorded. Beat scales from memory meanwhile."
        )
    return (
        "No recent tick is recorded: beat has stopped, or cannot reach the database. "
        f"Check beat, then run `{command('doctor')}`."
    )
