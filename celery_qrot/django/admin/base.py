from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from ..templatetags.qrot import moment


class ReadOnlyAdmin(admin.ModelAdmin):
    actions = None
    show_facets = admin.ShowFacets.NEVER
    title = ""  # Of its list.

    class Media:
        css = {"all": ["celery_qrot/lists.css"]}

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"title": self.title})

    def require_view_permission(self, request: HttpRequest) -> None:
        if not self.has_view_permission(request):
            raise PermissionDenied

    def page(self, request: HttpRequest, name: str, **context: Any) -> HttpResponse:
        request.current_app = self.admin_site.name
        usual = {**self.admin_site.each_context(request), "opts": self.opts}
        template = f"admin/celery_qrot/pool/{name}.html"
        return TemplateResponse(request, template, {**usual, "title": self.title, **context})


class ForPoolViewers(ReadOnlyAdmin):
    """Whoever may see the pools may see these too."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("celery_qrot.view_pool")

    @admin.display(description="Pool")
    def pool_name(self, row: Any) -> str:
        return row.pool.name


def time_column(field: str, description: str, otherwise: str = "-") -> Any:
    @admin.display(description=description, ordering=field)
    def column(self: Any, row: Any) -> str:
        return moment(at) if (at := getattr(row, field)) else otherwise

    return column
