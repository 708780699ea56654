"""The job lifecycle: the store, the Celery worker that runs tasks, and background maintenance."""
