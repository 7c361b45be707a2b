"""Read-only pages over the database, and the controls that override a pool."""

from django.contrib import admin

from ..models import Decision, Pool, Task
from .decisions import DecisionAdmin
from .pools import PoolAdmin
from .tasks import TaskAdmin

admin.site.register(Pool, PoolAdmin)
admin.site.register(Decision, DecisionAdmin)
admin.site.register(Task, TaskAdmin)
