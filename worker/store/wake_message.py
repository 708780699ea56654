"""The Celery message that wakes a worker, built here so that the Lua script can send it.

The script sends it atomically with the change that requires it, and the API never imports Celery. It names
no job: the task claims the next one in the queue, so a lost or duplicated message is harmless.
"""

import base64

import orjson

WAKE_QUEUE = "keepsight:wake"
WAKE_TASK = "keepsight.work"

_BODY = [[], {}, {"callbacks": None, "errbacks": None, "chain": None, "chord": None}]

# Celery protocol 2, in the envelope of kombu's Redis transport. The script replaces TAG with a unique id.
WAKE_MESSAGE = orjson.dumps(
    {
        "body": base64.b64encode(orjson.dumps(_BODY)).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"lang": "py", "task": WAKE_TASK, "id": "TAG"},
        "properties": {
            "body_encoding": "base64",
            "delivery_tag": "TAG",
            "delivery_info": {"exchange": "", "routing_key": WAKE_QUEUE},
        },
    }
).decode()
