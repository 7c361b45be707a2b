from django.urls import path

from .django.views import pool_metrics

app_name = "celery_qrot"
urlpatterns = [path("metrics", pool_metrics, name="metrics")]
