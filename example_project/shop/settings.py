import os
from pathlib import Path

from django.core.management.utils import get_random_secret_key

DATA = Path(os.environ.get("SHOP_DATA", Path(__file__).parent.parent / "data"))
MESSAGES = DATA / "messages"
MESSAGES.mkdir(parents=True, exist_ok=True)

SECRET_KEY = os.environ.get("SHOP_SECRET_KEY") or get_random_secret_key()
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "shop.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA / "db.sqlite3"}}
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Its own queue and control exchange keep the demo away from other workers on a shared broker.
CELERY_TASK_DEFAULT_QUEUE = CELERY_CONTROL_EXCHANGE = "qrot-demo"
CELERY_CONTROL_QUEUE_EXCLUSIVE = True  # RabbitMQ 4 may refuse other transient queues.
if not os.environ.get("CELERY_BROKER_URL"):  # Celery reads that variable itself.
    CELERY_BROKER_URL = "filesystem://localhost"
    CELERY_BROKER_TRANSPORT = "shop.transport:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": str(MESSAGES),
        "data_folder_out": str(MESSAGES),
        "control_folder": str(DATA / "exchanges"),
        "polling_interval": 0.05,
    }

# All that celery-qrot needs is the first two lines.
INSTALLED_APPS += ["celery_qrot"]
CELERY_BEAT_SCHEDULE = {"qrot": {"task": "celery_qrot.scale", "schedule": 1.0}}
QROT = {"TARGET_WAIT": 10, "POOLS": {"shop": {"QUEUES": ["qrot-demo"]}}}
