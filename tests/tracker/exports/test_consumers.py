"""Exports are read back by the libraries that consume each format."""

import pytest

from tests.tracker.exports.consumers import DATUMARO, run_consumer
from tests.tracker.exports.example import LABELS, ROWS, export_example

pytestmark = pytest.mark.installs

LABELLING_INTERFACE = """<View>
  <Video name="video" value="$video" frameRate="$fps"/>
  <VideoRectangle name="box" toName="video"/>
  <Labels name="labels" toName="video"><Label value="car"/><Label value="object"/></Labels>
</View>"""


def test_motmetrics_reads_mot(tmp_path):
    (tmp_path / "result.txt").write_text(export_example("mot"))
    code = "import motmetrics\nresult = motmetrics.io.loadtxt(path).reset_index().values[:, :7].tolist()"
    assert run_consumer("motmetrics==1.4.0", tmp_path / "result.txt", code) == [
        pytest.approx([row.frame + 1, row.target + 1, *row.box, row.confidence])
        for row in ROWS
        if not row.state.hidden
    ]


def test_datumaro_reads_cvat(tmp_path):
    (tmp_path / "annotations.xml").write_text(export_example("cvat"))
    code = """import datumaro
dataset = datumaro.Dataset.import_from(path, "cvat")
names = dataset.categories()[datumaro.AnnotationType.label]
result = [
    [item.attributes["frame"], names[box.label].name, box.attributes["occluded"], *map(float, box.get_bbox())]
    for item in dataset for box in item.annotations if not box.attributes["outside"]
]"""
    assert sorted(run_consumer(DATUMARO, tmp_path / "annotations.xml", code)) == [
        pytest.approx([row.frame, LABELS[row.target], row.state.hidden, *row.box], abs=0.01)
        for row in ROWS
        if not row.state.hidden  # The occlusion ends in a loss, so it is outside too.
    ]


def test_label_studio_sdk_accepts_the_task_and_shows_the_visible_frames(tmp_path):
    (tmp_path / "tasks.json").write_text(export_example("label-studio", labels=["car", None]))
    code = f"""from label_studio_sdk.label_interface import LabelInterface
from label_studio_sdk._extensions.label_studio_tools.postprocessing.video import extract_key_frames
(task,) = json.load(open(path))
(prediction,) = task["predictions"]
errors = LabelInterface({LABELLING_INTERFACE!r}).validate_prediction(prediction, return_errors=True)
regions = extract_key_frames(prediction["result"])
result = errors, [[box["frame"] for box in region["value"]["sequence"]] for region in regions]"""
    assert run_consumer("label-studio-sdk==2.1.2", tmp_path / "tasks.json", code) == [[], [[2, 3, 6], [7, 8]]]
