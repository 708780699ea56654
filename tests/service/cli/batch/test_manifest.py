import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.cli.batch.manifest import read_manifest
from service.errors import ManifestError

HEADER = "video,x,y,width,height,frame,label\n"
EXPECTED_ROWS = [("a/clip.mp4", 1200, (1010.5, 20, 30, 40), "café")]


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(text, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        manifest = read_manifest(tmp_path / "manifest.csv")
        rows = [
            (video.relative_to(tmp_path).as_posix(), row.keyframe.frame, row.keyframe.box, row.label)
            for video, rows in manifest.videos.items()
            for row in rows
        ]
        return rows, list(map(str, manifest.problems))

    return read_rows


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "a/clip.mp4,1010.5,20,30,40,1200,café",
        "\ufeffVideo;X;Y;Width;Height;Frame;Label\r\na\\clip.mp4;1010,5;20;30;40;1200;café\r\n;;;;;;\r\n",
        "sep=;\nvideo;x;y;w;h;frame;label\n./a/clip.mp4;1.010,50;20,0;30;40;1.200;café",
        f'Boxes, March,,,\n\n{HEADER}\n# first day\na/clip.mp4,"1,010.5",20,30,40,"1,200",café,,\n{HEADER}',
        " LABEL , frame , notes , video , h , w , y , x \rcafé , 1200.0,,a/clip.mp4 , 40 , 30 , 20 , 1010.5",
        "video\tx\ty\twidth\theight\tframe\tlabel\nb/../a/clip.mp4\t1\u00a0010,5\t2e1\t30\t40\t1 200\tcafé",
    ],
)
def test_files_as_people_save_them(read_rows, text):
    assert read_rows(text) == (EXPECTED_ROWS, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b.mp4,1,2,3", "The row has no height"),
        ("b.mp4,,,,,7", 'write "not here" under x'),
        ("b.mp4,not here,,,,7", "needs a target column"),
        (",1,2,3,4", "The row has no video"),
        ("b.mp4,left,2,3,4", "x is 'left', which is not a number"),
        ("b.mp4,1,,click", "The row has no y"),
        ("b.mp4,1,2,click,4", "width is 'click', which is not a number"),
        ("b.mp4,1,2,0,4", "positive width"),
        ("b.mp4,nan,2,3,4", "finite"),
        ("b.mp4,1,2,3,4,1.5", "expected an integer"),
        ("b.mp4,1,2,3,4,-1", "frame: Input should be greater than or equal to 0"),
        ("b.mp4,1,5,2,5,3,5,4,5", "more cells than the header"),
        ("b.mp4,1,2,3,4,0," + "x" * 201, "label: String should have at most 200"),
        ('b.mp4,1,2,3,4,0,"open', "unclosed quote"),
        ('b.mp4,1,2,3,4,0,"two\nlines"', "label contains a line break"),
    ],
)
def test_an_invalid_row_is_reported_and_the_rest_is_read(read_rows, row, cause):
    rows, (problem,) = read_rows(f"{HEADER}\na/clip.mp4,1010.5,20,30,40,1200,café\n{row}\n")
    assert rows == EXPECTED_ROWS
    assert problem.startswith("line 4: ")
    assert cause in problem


def test_an_ambiguous_number_is_rejected(read_rows):
    header = "video;x;y;width;height\n"
    assert read_rows(header + "a;1,234;2;3;4")[1] == [
        "line 2: x is '1,234', which may be a fraction or thousands. Write 1234 or 1,2340."
    ]
    assert read_rows(header + "a;1,234;2,5;1.000;120,125")[0][0][2] == (1.234, 2.5, 1000, 120.125)
    assert read_rows(HEADER + "a,1.234,2,3,4")[0][0][2] == (1.234, 2, 3, 4)


def test_another_encoding_invalidates_only_the_rows_that_it_changes(read_rows):
    rows, problems = read_rows("Données\n" + HEADER + "a.mp4,1,2,3,4\nb.mp4,1,2,3,4,0,café", "cp1252")
    assert len(rows) == 1
    assert problems == ["line 4: label has characters that are not UTF-8. Save the manifest as CSV UTF-8."]


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "line 1: the header lacks video, x"),
        ("title\nvideo;x;y;width\na;1;2;3", "utf-8", "line 2: the header lacks height"),
        (HEADER, "utf-8", "no rows below"),
        ("video,x,y,width,height,x\n", "utf-8", "two columns are called x"),
        (f"{HEADER}a,1,2,3,4\nvideo,y,x,w,h\na,1,2,3,4", "utf-8", "line 3: this header differs"),
        ('video,x,y,w,h,"notes\na,1,2,3,4', "utf-8", "line 1: the header has an unclosed quote"),
        (HEADER + "a,1,2,3,4", "utf-16", "Save the manifest as CSV UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_is_explained(read_rows, text, encoding, cause):
    with pytest.raises(ManifestError, match=cause):
        read_rows(text, encoding)


@settings(derandomize=True, deadline=None)
@given(
    box=st.tuples(*[st.integers(1, 800_000).map(lambda hundredths: hundredths / 100)] * 4),
    label=st.text('ab,;"\té=', min_size=1, max_size=8).filter(lambda text: text == text.strip()),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), (",", ",")]),
)
def test_spreadsheet_output_round_trips(tmp_path_factory, box, label, dialect):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    delimiter, decimal_separator = dialect
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        cells = ["a.mp4", *(str(value).replace(".", decimal_separator) for value in box), "", label]
        csv.writer(file, delimiter=delimiter).writerows([HEADER.strip().split(","), cells])
    ((row,),) = read_manifest(path).videos.values()
    assert (row.keyframe.box, row.label) == (box, label)


def read_one_row(tmp_path, titles, cells):
    (tmp_path / "m.csv").write_text(f"video;x;y;w;h;{titles}\na.mp4;1,5;2;3;4;{cells}\n")
    return read_manifest(tmp_path / "m.csv")


@pytest.mark.parametrize(
    ("title", "cell", "field", "value"),
    [
        ("time", "75,5", "time", 75.5),
        ("Time (s)", "1,234", "time", 1.234),
        ("Seconds", "2 s", "time", 2),
        ("time_in_seconds", "1:15,5", "time", 75.5),
        ("TIME", "1:01:15.250", "time", 3675.25),
        ("End frame", "1.200", "end_frame", 1200),
        ("start-frame", "0", "start_frame", 0),
        ("End time [s]", "0:09", "end_time", 9),
        ("Direction", "Backwards", "direction", "backward"),
        ("Class", "car", "class_", "car"),
    ],
)
def test_a_column_is_used_however_it_is_spelt(tmp_path, title, cell, field, value):
    ((row,),) = read_one_row(tmp_path, title, cell).videos.values()
    assert (dict(row) | {"time": row.keyframe.time})[field] == value


@pytest.mark.parametrize(
    ("titles", "candidates"),
    [
        ("Timestamp", "frame or time"),
        ("Time (ms)", "frame or time"),
        ("Timecode", "frame or time"),
        ("Frame no.", "frame or time"),
        ("t", "frame or time"),
        ("fram", "frame"),
        ("Start", "frame or time or start_frame"),
        ("frame;End", "end_frame or end_time"),
        ("frame;Last frame", "end_frame or end_time"),
        ("frame;EndFrame", "end_frame or end_time"),
        ("frame;Range", "start_frame or end_frame"),
        ("Tracking direction", "direction"),
        ("Track ID", "target"),
        ("Category", "class"),
        ("lable", "label"),
    ],
)
def test_an_ambiguous_column_is_rejected(tmp_path, titles, candidates):
    with pytest.raises(ManifestError, match=f"line 1: is the column .* the box's {candidates}"):
        read_one_row(tmp_path, titles, "")


@pytest.mark.parametrize(
    ("titles", "unused"),
    [
        ("id;Last name;Title;;frame", ["id", "Last name", "Title"]),
        ("frame;Timestamp", ["Timestamp"]),
        ("note End;Notes on timing", ["note End", "Notes on timing"]),
    ],
)
def test_any_other_column_is_reported_as_unused(tmp_path, titles, unused):
    manifest = read_one_row(tmp_path, titles, "")
    assert (manifest.problems, manifest.unused_columns) == ([], unused)


@pytest.mark.parametrize(
    ("title", "cell", "cause"),
    [
        ("time", "00:00:01:12", "Write the time since frame 0"),
        ("time", "2026-03-01 14:30", "Write the time since frame 0"),
        ("time", "1500 ms", "not a number"),
        ("time", "-1", "time: Input should be greater than or equal to 0"),
        ("direction", "north", "direction: Input should be 'forward', 'backward' or 'both'"),
    ],
)
def test_an_invalid_cell_is_reported(tmp_path, title, cell, cause):
    (problem,) = read_one_row(tmp_path, title, cell).problems
    assert cause in problem.cause


def test_a_column_with_cells_but_no_title_is_reported_as_unused(tmp_path):
    assert read_one_row(tmp_path, ";label", "25;car").unused_columns == ["column 6, which has no title"]


NOTES_HEADER = "video,x,y,width,height,notes\n"


@pytest.fixture
def read_with_videos(tmp_path):
    """Reads a manifest beside the files north.mp4 and west.mp4."""

    def read_with_videos(text):
        for name in ("north.mp4", "west.mp4"):
            (tmp_path / name).touch()
        (tmp_path / "manifest.csv").write_text(text)
        return read_manifest(tmp_path / "manifest.csv")

    return read_with_videos


def list_valid_lines(manifest):
    return sorted(row.line for rows in manifest.videos.values() for row in rows)


@pytest.mark.parametrize(
    ("notes", "valid_lines", "problem_lines"),
    [
        (['"open', "", ""], [3, 4], [2]),
        (["", "", '"open'], [2, 3], [4]),
        (['"open', "", '"open'], [3], [2, 4]),
        (['"open', "", 'a 12"'], [3, 4], [2]),
        (['"open', '"a, b"', ""], [3, 4], [2]),
        (['"two\nlines, quoted"', "", 'a 12" disc'], [2, 4, 5], []),
        (['"closed" late', '"a ""quote"""', ""], [2, 3, 4], []),
    ],
)
def test_a_quote_in_an_unused_column_drops_no_row(read_with_videos, notes, valid_lines, problem_lines):
    manifest = read_with_videos(NOTES_HEADER + "\n".join(f"north.mp4,1,2,3,4,{note}" for note in notes))
    assert list_valid_lines(manifest) == valid_lines
    assert [problem.line for problem in manifest.problems] == problem_lines


@settings(derandomize=True, deadline=None, max_examples=200)
@given(notes=st.lists(st.tuples(*[st.text('a", ', max_size=4)] * 2), min_size=1, max_size=5))
def test_every_line_with_a_box_is_read_or_reported(tmp_path_factory, notes):
    path = tmp_path_factory.getbasetemp() / "quotes.csv"
    lines = [f"{before},a.mp4,1,2,3,4,{after}" for before, after in notes]
    path.write_text("\n".join(["note 1,video,x,y,width,height,note 2", *lines]))
    manifest = read_manifest(path)
    accounted_lines = list_valid_lines(manifest) + [problem.line for problem in manifest.problems]
    assert sorted(accounted_lines) == list(range(2, len(lines) + 2))


@pytest.mark.parametrize(
    ("row", "blocked_videos"),
    [
        ("north.mp4,1,2,3", ["north.mp4"]),
        ("nroth.mp4,1,2,3,4", ["north.mp4"]),
        ("2027/march/NORTH.mov,1,2,3,4", ["north.mp4"]),
        ("#north.mp4,1,2,3,4", ["north.mp4"]),
        (",1,2,3,4", ["north.mp4", "west.mp4"]),
        ("ditto,1,2,3,4", ["north.mp4", "west.mp4"]),
        ("west.mp4;1;2;3;4", ["north.mp4", "west.mp4"]),
        ('north.mp4,1,2,3,4,"open', ["north.mp4", "west.mp4"]),
        ("harbour.mp4,1,2,3,4", []),
        ("# checked, twice", []),
    ],
)
def test_an_unread_row_is_attributed_to_every_video_that_it_may_belong_to(
    read_with_videos, row, blocked_videos
):
    manifest = read_with_videos(f"{NOTES_HEADER}north.mp4,1,2,3,4\n{row}\nwest.mp4,1,2,3,4")
    for name in ("north.mp4", "west.mp4"):
        assert manifest.find_unread_line(manifest.directory / name) == (3 if name in blocked_videos else None)


@pytest.mark.parametrize(
    "row", ["Total,1,2,3,4", "Grand total:,,,", "north.mp4 Total,1,2,3,4", ",,,,,Total", "Sum,2"]
)
def test_a_total_row_is_skipped_and_listed(read_with_videos, row):
    manifest = read_with_videos(f"{NOTES_HEADER}north.mp4,1,2,3,4\n{row}")
    assert (list_valid_lines(manifest), manifest.total_lines) == ([2], [3])
    assert (manifest.problems, manifest.unread_lines) == ([], {})


def test_a_video_may_be_named_total(read_with_videos, tmp_path):
    (tmp_path / "Total").touch()
    assert list_valid_lines(read_with_videos(f"{NOTES_HEADER}Total,1,2,3,4\ntotal.mp4,1,2,3,4")) == [2, 3]


def test_a_row_above_the_header_is_reported(read_with_videos):
    manifest = read_with_videos(f'Boxes,"March\nnorth.mp4,1,2,3,4\n{NOTES_HEADER}west.mp4,1,2,3,4')
    assert list(map(str, manifest.problems)) == [
        "line 2: The row is above the header on line 3. Move it below."
    ]
    assert manifest.find_unread_line(manifest.directory / "north.mp4") == 2


def test_names_that_differ_in_case_are_one_video_only_if_they_are_one_file(read_with_videos, tmp_path):
    (tmp_path / "North.mp4").symlink_to("north.mp4")
    (tmp_path / "West.mp4").touch()
    rows = "".join(f"{name}.mp4,1,2,3,4\n" for name in ("north", "North", "west", "West"))
    videos = read_with_videos(NOTES_HEADER + rows).videos
    assert {path.stem: len(rows) for path, rows in videos.items()} == {"north": 2, "west": 1, "West": 1}
