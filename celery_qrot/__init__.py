"""Keeps Celery worker pools just big enough for tasks to start on time."""
