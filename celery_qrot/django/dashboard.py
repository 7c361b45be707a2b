"""The admin and the pools' metrics as a small site, for `celery qrot dashboard`."""

import secrets
from contextlib import suppress

from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.urls import include, path
from django.views.generic import RedirectView

admin.site.site_header = admin.site.site_title = "celery-qrot"
urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:celery_qrot_pool_changelist")),
    path("admin/", admin.site.urls),
    path("qrot/", include("celery_qrot.urls")),
]


def serve(host: str, port: int) -> None:
    if host not in settings.ALLOWED_HOSTS:
        settings.ALLOWED_HOSTS = ["*"]  # It is reached by names that we cannot know.
    with (
        ThreadedWSGIServer((host, port), WSGIRequestHandler) as server,
        suppress(KeyboardInterrupt),
    ):
        password = secrets.token_urlsafe(12)
        user, _ = User.objects.get_or_create(username="qrot", defaults={"is_staff": True})
        user.set_password(password)
        user.save()
        user.user_permissions.set(Permission.objects.filter(content_type__app_label="celery_qrot"))
        server.set_app(StaticFilesHandler(get_wsgi_application()))
        address = f"http://{host}:{server.server_port}/"
        print(f"Dashboard: {address}  user: qrot  password: {password}", flush=True)
        server.serve_forever()
