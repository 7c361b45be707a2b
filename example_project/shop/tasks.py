"""Stand-ins for real work, of very different lengths."""

import random
import time

from celery import shared_task


@shared_task
def send_email() -> None:
    time.sleep(random.uniform(0.1, 0.3))


@shared_task
def resize_image() -> None:
    time.sleep(random.uniform(1, 3))


@shared_task
def export_orders() -> None:
    time.sleep(random.uniform(12, 18))
