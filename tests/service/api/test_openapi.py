"""The OpenAPI document against the running service."""

import json
import subprocess
import sys

import pytest

from service import replies
from service.api import request_models
from service.api.openapi import EXAMPLES
from service.api.problems import ERRORS_BY_STATUS
from tests import footage
from tests.service.api.helpers import BOX, WAIT_HEADERS, make_target, run_job, upload_video
from tests.services import ROOT
from tests.worker.helpers import create_row

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_validate_against_their_models(name):
    model = getattr(request_models, name, None) or getattr(replies, name)
    model.model_validate(EXAMPLES[name], extra="forbid")


def test_responses_have_exactly_the_declared_fields(service, video):
    job = run_job(service, video, [make_target((0, BOX.values()))])
    overlay = service.client.post(f"/v1/jobs/{job['id']}/overlay").json()
    page = service.client.get(f"/v1/jobs/{job['id']}/frames").json()
    for model, response in {
        replies.Job: job,
        replies.Video: video,
        replies.Rendering: overlay,
        replies.Frames: page,
    }.items():
        assert model.model_validate(response, extra="forbid").model_fields_set == model.model_fields.keys()


def test_schema_requires_exactly_the_fields_that_every_row_has(idle):
    schema = idle.client.get("/openapi.json").json()["components"]["schemas"]["Row"]
    assert set(schema["required"]) == create_row(0).to_json().keys()


def test_the_manual_lists_every_error_code_with_its_status():
    lines = (ROOT / "docs" / "api.md").read_text().splitlines()
    for status, errors in ERRORS_BY_STATUS.items():
        for code in (kind.code for kind in errors):
            assert any(line.startswith(f"| {status} |") and f"`{code}`" in line for line in lines), code


@pytest.mark.slow
def test_schemathesis_finds_no_server_error_or_schema_violation(cluster, tmp_path):
    """Most requests use a real job. No outbound host is allowed, so no generated URL is contacted."""
    # The clip is short because the worker runs every job and rendering that is generated.
    scene = footage.Scene((footage.make_moving_scene().boxes[:6],))
    video = upload_video(cluster.start(), scene.write(tmp_path / "clip.mp4"))
    job = run_job(cluster, video, [make_target((0, BOX.values()))])
    cluster.client.post(f"/v1/jobs/{job['id']}/overlay", headers=WAIT_HEADERS).raise_for_status()
    (tmp_path / "schemathesis.toml").write_text(f"""
        [dictionaries.jobs]
        values = {json.dumps([job["id"]])}
        [dictionaries.videos]
        values = {json.dumps([video["id"]])}
        [parameters]
        "path.job_id" = {{ dictionary = "jobs", probability = 0.8 }}
        "path.video_id" = {{ dictionary = "videos", probability = 0.8 }}
        "body.video_id" = {{ dictionary = "videos", probability = 0.8 }}
    """)
    options = f"--seed 1 --max-examples 20 --generation-database none --checks {CHECKS} --request-timeout 170"
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{cluster.url}/openapi.json",
        *options.split(),
    ]
    command += ["--suppress-health-check", "all", "--phases", "examples,coverage,fuzzing", "--no-color"]
    for methods in (["--exclude-method", "DELETE"], ["--include-method", "DELETE"]):
        process = subprocess.run([*command, *methods], cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
    assert '"level":"error"' not in cluster.api.read_output()
