from django.core.management import execute_from_command_line

from . import jobs  # noqa: F401

execute_from_command_line()
