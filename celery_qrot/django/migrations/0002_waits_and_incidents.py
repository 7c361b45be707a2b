from typing import Any

import django.db.models.deletion
from django.db import migrations, models
from django.db.models import F


def fill_in(apps: Any, editor: Any) -> None:
    def rows(model: str) -> Any:
        return apps.get_model("celery_qrot", model).objects.using(editor.connection.alias)

    saved = F("maximum") * F("seconds") - F("slot_seconds")
    rows("Sample").alias(saved=saved).filter(saved__gt=0, size__gt=0).update(saved_seconds=saved)
    rows("Decision").filter(reason__contains="the broker could not be read").update(observed=False)


class Migration(migrations.Migration):
    dependencies = [
        ("celery_qrot", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="decision",
            name="observed",
            field=models.BooleanField(db_default=True),
        ),
        migrations.AddField(
            model_name="sample",
            name="saved_megabyte_seconds",
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name="sample",
            name="saved_seconds",
            field=models.FloatField(db_default=0),
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.CharField(max_length=16)),
                ("summary", models.TextField()),
                ("opened_at", models.FloatField()),
                ("closed_at", models.FloatField(null=True)),
                (
                    "pool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, to="celery_qrot.pool"
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="LateTasks",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.FloatField()),
                ("task", models.CharField(max_length=255)),
                ("queue", models.CharField(max_length=255)),
                ("tasks", models.BigIntegerField()),
                ("longest_wait", models.FloatField()),
                ("cause", models.CharField(max_length=32)),
                (
                    "pool",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="celery_qrot.pool",
                    ),
                ),
            ],
            options={
                "verbose_name": "report",
                "verbose_name_plural": "report",
                "default_permissions": (),
                "indexes": [models.Index(fields=["pool", "at"], name="qrot_late_pool_at")],
            },
        ),
        migrations.CreateModel(
            name="WaitTotals",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.FloatField()),
                ("counts", models.TextField(default="{}")),
                (
                    "pool",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        to="celery_qrot.pool",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "indexes": [models.Index(fields=["pool", "at"], name="qrot_waits_pool_at")],
            },
        ),
        migrations.RunPython(fill_in, migrations.RunPython.noop),
        migrations.AddIndex(
            model_name="sample",
            index=models.Index(
                fields=[
                    "pool",
                    "at",
                    "seconds",
                    "slot_seconds",
                    "saved_seconds",
                    "saved_megabyte_seconds",
                    "started",
                    "late",
                    "arrived_work",
                ],
                name="qrot_sample_report",
            ),
        ),
        migrations.RemoveIndex(model_name="sample", name="qrot_sample_pool_at"),
    ]
