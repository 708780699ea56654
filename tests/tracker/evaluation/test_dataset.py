import pytest

from tracker.errors import DatasetError
from tracker.evaluation.dataset import read_dataset

BOX = "11,21,30,40\n"


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def name_images(directory, numbers):
    return {f"{directory}/{number:04}.jpg": "" for number in numbers}


def test_otb_as_distributed(tmp_path):
    files = {
        "David/groundtruth_rect.txt": BOX * 2,
        **name_images("David/img", range(1, 302)),
        "Human4/groundtruth_rect.1.txt": "",
        "Human4/groundtruth_rect.2.txt": BOX,
        "Jogging/groundtruth_rect.1.txt": BOX,
        "Jogging/groundtruth_rect.2.txt": BOX,
        "Jogging/attrs.txt": "OCC, DEF",
        **name_images("Jogging/img", [1]),
        "Jogging/img/._0001.jpg": "",
        "attributes.tsv": "sequence\tIV\tSV\nDavid\t1\t0\n",
    }
    david, human, first, second = read_dataset(write_files(tmp_path, files))
    assert [clip.name for clip in (human, first, second)] == ["Human4-2", "Jogging-1", "Jogging-2"]
    assert (david.footage, david.first_frame, david.attributes) == (tmp_path / "David/img", 299, {"IV"})
    assert david.boxes[0].tolist() == [10, 20, 30, 40]
    assert (second.first_frame, second.attributes) == (None, {"OCC", "DEF"})


def test_temple_color_names_its_range_by_image_number(tmp_path):
    files = {"Kite/Kite_gt.txt": BOX * 3, "Kite/Kite_frames.txt": "7,9", "Kite/Kite_att.txt": "IV\r\nOCC\r\n"}
    (clip,) = read_dataset(write_files(tmp_path, files | name_images("Kite/img", range(5, 12))))
    assert (clip.first_frame, clip.attributes, clip.boxes[0, 0]) == (2, {"IV", "OCC"}, 10)


@pytest.mark.parametrize("directory", ["ball", "ball/color"])
def test_vot_counts_from_zero_and_tags_frames(tmp_path, directory):
    files = {
        "ball/groundtruth.txt": BOX * 3 + "nan,nan,nan,nan\n",
        "ball/occlusion.tag": "0\n1\n",
        "ball/camera_motion.label": "0\n0\n",
    }
    (clip,) = read_dataset(write_files(tmp_path, files | name_images(directory, range(1, 5))))
    assert (clip.footage, clip.boxes[0, 0], clip.attributes) == (tmp_path / directory, 11, {"occlusion"})
    assert clip.occluded_fraction.tolist() == [0, 0.5, 0, 1]


def test_one_clip_with_a_video_and_its_thumbnail(tmp_path):
    write_files(tmp_path, {"car/groundtruth_rect.txt": BOX * 2, "car/clip.MP4": "", "car/clip.jpg": ""})
    (clip,) = read_dataset(tmp_path / "car")
    assert (clip.name, clip.footage.name) == ("car", "clip.MP4")


def test_clips_are_selected_by_pattern(tmp_path):
    write_files(tmp_path, {f"{name}/groundtruth.txt": BOX for name in ("a/one", "a/two", "b/one")})
    assert [clip.name for clip in read_dataset(tmp_path, ["*/ONE"])] == ["a/one", "b/one"]
    with pytest.raises(DatasetError, match="matches 'three'"):
        read_dataset(tmp_path, ["a/*", "three"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"notes.txt": ""}, "contains no clip"),
        ({"a/groundtruth.txt": "nan,nan,nan,nan"}, "contains no box"),
        ({"a/groundtruth.txt": BOX, "a/a_gt.txt": BOX}, "keep one"),
        ({"a/groundtruth.txt": BOX, "a/1.mp4": "", "a/2.mp4": ""}, "2 videos"),
        ({"a/groundtruth.txt": BOX * 2, **name_images("a", range(3))}, "3 images but 2 lines"),
        ({"a/groundtruth.txt": "x1,y1,x2,y2\n" + BOX}, "must be x,y,width,height"),
        ({"a/groundtruth.txt": "center_x,center_y,w,h\n" + BOX}, "must be x,y,width,height"),
        ({"a/groundtruth.txt": BOX, "attributes.tsv": "clip\tIV\nb\t1\na\tyes"}, "line 3: expected"),
        ({"a/groundtruth.txt": BOX, "attributes.tsv": "IV\tclip\n1\ta"}, "needs a header"),
    ],
)
def test_an_invalid_data_set_raises_an_error_that_names_the_cause(tmp_path, files, cause):
    with pytest.raises(DatasetError, match=cause):
        read_dataset(write_files(tmp_path, files))


@pytest.mark.parametrize(
    "table",
    ['"clip";"IV";"SV"\r\n"a";"1,0";"0"\r\n;;\r\n', "Attributes,,\n\nclip, IV, SV\nb, 0, 1\na, 1.0, 0\n"],
)
def test_an_attribute_table_as_a_spreadsheet_saves_it(tmp_path, table):
    (clip,) = read_dataset(write_files(tmp_path, {"a/groundtruth.txt": BOX, "attributes.tsv": table}))
    assert clip.attributes == {"IV"}


@pytest.mark.parametrize(
    "header", ["x,y,w,h", "Left (px);Top (px);Width (px);Height (px)", "The truth for Car1"]
)
def test_a_header_that_agrees_is_skipped(tmp_path, header):
    (clip,) = read_dataset(write_files(tmp_path, {"groundtruth.txt": f"{header}\n{BOX}"}))
    assert clip.boxes.tolist() == [[11, 21, 30, 40]]


@pytest.mark.parametrize(("files", "footage"), [(["img/1.tif", "img/2.TIFF"], "img"), (["a.tif"], "a.tif")])
def test_tiffs_are_footage_as_a_directory_or_a_stack(tmp_path, files, footage):
    (clip,) = read_dataset(write_files(tmp_path, dict.fromkeys(files, "") | {"groundtruth.txt": BOX * 2}))
    assert clip.footage == tmp_path / footage
