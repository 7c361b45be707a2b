import time
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse

from .. import checks
from ..history.status import current_pools, status_of
from ..models import Pool
from .base import ReadOnlyAdmin
from .charts import RANGES, timeline
from .controls import BUTTONS, PinForm, pin_in_force


class PoolAdmin(ReadOnlyAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        now, problems = time.time(), checks.problems()
        statuses = [(pool, status_of(pool, now)) for pool in ([] if problems else current_pools())]
        context = {
            "title": "Pools",
            "problems": problems,
            "rows": [(pool, status, status.age(now)) for pool, status in statuses],
            "ticked": any(status.at for _, status in statuses),
            "notices": sorted({status.notice for _, status in statuses} - {""}),
        }
        return self._page(request, "overview", context)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if not (pool := self.get_object(request, object_id)):
            raise Http404
        now = time.time()
        status = status_of(pool, now)
        may_control = request.user.has_perm("celery_qrot.control_pool")
        form = PinForm(status)
        if request.method == "POST":
            if not may_control:
                raise PermissionDenied
            form, change = PinForm(status, request.POST), BUTTONS.get(request.POST.get("do", ""))
            if change or form.is_valid():
                fields, message = change or form.change()
                Pool.objects.filter(pk=pool.pk).update(**fields)
                self.log_change(request, pool, message)
                self.message_user(request, f"{message} It takes effect at the next tick.")
                return HttpResponseRedirect(request.get_full_path())
        chosen = key if (key := request.GET.get("range", "")) in RANGES else "1h"
        context = {
            "title": pool.name,
            "pool": pool,
            "status": status,
            "age": status.age(now),
            "pin": pin_in_force(pool, now),
            "form": form if may_control else None,
            "ranges": RANGES,
            "chosen": chosen,
            "timeline": timeline(pool, RANGES[chosen], now),
        }
        return self._page(request, "pool", context)

    def _page(self, request: HttpRequest, name: str, context: dict[str, Any]) -> HttpResponse:
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), "opts": self.opts, **context}
        return TemplateResponse(request, f"admin/celery_qrot/pool/{name}.html", context)
