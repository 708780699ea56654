"""The work that a Celery worker claims: tracking and rendering."""
