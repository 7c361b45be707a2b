"""Read-only pages over the database, and the controls that override a pool."""

from django.contrib import admin

from ..models import Decision, Incident, LateTasks, Pool, Task
from .decisions import DecisionAdmin
from .incidents import IncidentAdmin
from .pools import PoolAdmin
from .report import ReportAdmin
from .tasks import TaskAdmin

admin.site.register(Pool, PoolAdmin)
admin.site.register(Decision, DecisionAdmin)
admin.site.register(Incident, IncidentAdmin)
admin.site.register(LateTasks, ReportAdmin)
admin.site.register(Task, TaskAdmin)
