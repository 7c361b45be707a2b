"""What runs inside a worker. Its use of Celery's private names is checked at start-up."""
