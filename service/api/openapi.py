"""The parts of the OpenAPI document that FastAPI cannot infer, and adjustments for client generators."""

from typing import Any

from fastapi import FastAPI, Header
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from service.api.access import PROTECTED_PATHS
from service.api.bodies import FILE_FIELD, FORM_MEDIA_TYPE, JSON_MEDIA_TYPE
from service.api.request_models import JobRequest, LinkRequest, RenameRequest, SegmentRequest
from service.replies import Problem, WebhookEvent

_REF_TEMPLATE = "#/components/schemas/{model}"
_OPTIONAL_RESPONSE_FIELDS = {"passes_disagree"}  # Omitted at their default, unlike all others.
_BINARY_SCHEMA = {"type": "string", "format": "binary"}

LONG_POLL_PARAMETERS = {
    "parameters": [
        {
            "name": "prefer",
            "in": "header",
            "description": "`wait=N` long-polls for up to N seconds, until the response is final.",
            "schema": {"type": "string", "examples": ["wait=1"]},
        }
    ]
}
"""The `openapi_extra` of a route that supports `Prefer: wait`."""

_BOX = {"x": 120, "y": 80, "width": 64, "height": 48}
_TARGETS = [{"label": "car", "keyframes": [{"frame": 0, "box": _BOX}]}]
_VIDEO = {
    "id": "5f0c2b9e71d84a3c6e1b07aa",
    "name": "clip.mp4",
    **{"width": 1280, "height": 720, "fps": 25.0, "frame_count": 300, "duration": 12.0},
    **{"pixel_aspect": 1.0, "codec": "h264", "truncated": False},
}
EXAMPLES: dict[str, dict[str, Any]] = {
    "JobRequest": {"video_id": _VIDEO["id"], "direction": "both", "targets": _TARGETS},
    "LinkRequest": {"url": "/v1/jobs/c41d7a02e95b38f6104d2e7b/overlay?style=blur"},
    "RenameRequest": {"targets": [{"label": "red car", "class": "car"}]},
    "SegmentRequest": {"points": [{"x": 150, "y": 100, "positive": True}]},
    "Video": _VIDEO | {"size": 4_183_020, "created_at": "2027-01-02T09:30:00.120Z"},
    "Job": {
        "id": "c41d7a02e95b38f6104d2e7b",
        "status": "running",
        "profile": "standard",
        "video": _VIDEO | {"sent_with_job": False},
        "progress": {"frames_done": 120, "frames_total": 300},
        "created_at": "2027-01-02T09:30:01.410Z",
        "started_at": "2027-01-02T09:30:01.416Z",
        **dict.fromkeys(("finished_at", "error", "summary", "webhook")),
        "damaged_packets": 0,
        "metadata": {"order": 17},
        "plan": {"profile": "standard", "direction": "forward", "start_frame": 0, "targets": _TARGETS},
    },
    "Row": {
        **{"frame": 41, "time": 1.64, "target": 0, "box": _BOX},
        **{"psr": 18.7, "confidence": 0.97, "occluded": False, "state": "tracked"},
    },
}


def describe_text_response(media_type: str) -> dict[int | str, dict[str, Any]]:
    """Return `responses` for text of `media_type`. An event stream has none: it would describe one event."""
    schema = {} if media_type == "text/event-stream" else {"type": "string"}
    return {200: {"content": {media_type: {"schema": schema}}}}


def describe_file_response(*media_types: str, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """Return `responses` for a file. Client generators fall back from `media_types` to octet-stream."""
    content: dict[str, Any] = {"application/octet-stream": {"schema": _BINARY_SCHEMA}}
    for media_type in (content_type.partition(";")[0] for content_type in media_types):
        content[media_type] = {"schema": {} if media_type == JSON_MEDIA_TYPE else _BINARY_SCHEMA}
    return {status: {"description": "The file, with the Content-Type of its format.", "content": content}}


def describe_request_body(
    form: type[BaseModel] | None = None, json: type[BaseModel] | None = None
) -> dict[str, Any]:
    """Return `openapi_extra` for a body that the route parses itself, as the model `form` or `json`."""
    content: dict[str, Any] = {}
    if form:
        schema = form.model_json_schema()
        fields = {name: _convert_to_form_field(field) for name, field in schema["properties"].items()}
        content[FORM_MEDIA_TYPE] = {"schema": schema | {"properties": {FILE_FIELD: _BINARY_SCHEMA} | fields}}
    if json:
        reference = {"$ref": _REF_TEMPLATE.format(model=json.__name__)}
        content[JSON_MEDIA_TYPE] = {
            "schema": reference,
            "examples": {"typical": {"value": EXAMPLES[json.__name__]}},
        }
    return {"requestBody": {"required": True, "content": content}}


def _convert_to_form_field(field: dict[str, Any]) -> dict[str, Any]:
    """Remove null, which a form cannot express. The empty example stops Swagger UI from inventing one."""
    non_null_schema: dict[str, Any] = field["anyOf"][0]
    return non_null_schema | {"description": field.get("description", ""), "example": ""}


def customize_document(app: FastAPI) -> None:
    """Document the webhook in `app`, and post-process the document when it is first requested."""

    @app.webhooks.post("jobEnded", operation_id="job_ended", response_description="Any 2xx ends the retries.")
    def job_ended(
        event: WebhookEvent,
        webhook_id: str = Header(description="The same on every attempt."),
        webhook_timestamp: str = Header(description="The time of this attempt, in Unix seconds."),
        webhook_signature: str = Header(description="Check it with a Standard Webhooks library."),
    ) -> None:
        """Sent to a job's `webhook_url` when the job ends, at least once."""

    generate_document = app.openapi

    def get_document() -> dict[str, Any]:
        return app.openapi_schema or _postprocess_document(generate_document())

    app.openapi = get_document  # type: ignore[method-assign]


def _postprocess_document(document: dict[str, Any]) -> dict[str, Any]:
    components = document["components"]
    request_schemas = _generate_schemas(JobRequest, LinkRequest, RenameRequest, SegmentRequest)
    components["schemas"] |= request_schemas | _generate_schemas(Problem)
    document["webhooks"]["jobEnded"]["post"]["responses"].pop("422")
    for name in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][name]
    for name, schema in components["schemas"].items():
        # Generators treat a field with a default as always present, which is true only of responses.
        for field in schema.get("properties", {}).values():
            if (default := field.pop("default", None)) is not None and name in request_schemas:
                field["description"] = f"{field.get('description', '')} By default, `{default}`.".strip()
        if name not in request_schemas and "properties" in schema:
            schema["required"] = [key for key in schema["properties"] if key not in _OPTIONAL_RESPONSE_FIELDS]
        if name in EXAMPLES:
            schema["examples"] = [EXAMPLES[name]]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values() if path.startswith(PROTECTED_PATHS) else ():
            operation["security"] = [{"key": []}, {}]
    return document


def _generate_schemas(*models: type[BaseModel]) -> dict[str, Any]:
    _, schema = models_json_schema([(model, "validation") for model in models], ref_template=_REF_TEMPLATE)
    definitions: dict[str, Any] = schema["$defs"]
    return definitions
