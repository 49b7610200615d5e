import numpy as np
import pytest

from runtime.boxes import compute_iou, parse_box, parse_boxes, read_boxes
from runtime.errors import UserError

BOXES = [[10.5, -2, 30, 40], [11, 21, 31, 41.25]]
FILE_VARIANTS = {
    "commas": "10.5,-2,30,40\n11,21,31,41.25\n",
    "tabs and CRLF": "10.5\t-2\t30\t40\r\n11\t21\t31\t41.25\r\n",
    "spaces and CR": " 10.5  -2 30 40\r11 21 31 41.25",
    "semicolons": "10.5;-2;30;40;\n11;21;31;41.25;\n",
    "decimal commas": "10,5;-2;30;40\n11;21;31;41,25\n",
    "BOM": "\ufeff10.5,-2,30,40\n11,21,31,41.25\n",
    "empty rows": "\n10.5,-2,30,40\n\n,,,\n11,21,31,41.25\n \n",
    "title and header": "Run 3\nX (px),Y (px),Width,Height\n10.5,-2,30,40\n11,21,31,41.25\n",
    "comments": "# take 1 2 3\n10.5,-2,30,40 # start\n# later\n11,21,31,41.25\n",
    "quotes": '"10.5","-2","30","40"\n"11","21","31","41.25"\n',
    "tuples": "(10.5, -2, 30, 40)\n[11, 21, 31, 41.25]\n",
    "exponents": "1.05e1 -2e0 3e1 4e1\n11 21 31 41.25\n",
    "other order": "w,h,x,y\n30,40,10.5,-2\n31,41.25,11,21\n",
    "more columns": "file,frame,x,y,w,h\na.jpg,0,10.5,-2,30,40\nb.jpg,1,11,21,31,41.25\n",
    "named corners": "# x1 y1 x2 y2\n10.5 -2 40.5 38\n11 21 42 62.25\n",
    "named centers": "cx,cy,w,h\n25.5,18,30,40\n26.5,41.625,31,41.25\n",
    "polygons": "10.5,-2,40.5,-2,40.5,38,10.5,38\n11,21,42,21,42,62.25,11,62.25\n",
}


@pytest.mark.parametrize("variant", sorted(FILE_VARIANTS))
def test_file_variants_parse_to_the_same_boxes(variant, tmp_path):
    (tmp_path / "boxes.txt").write_bytes(FILE_VARIANTS[variant].encode())
    assert read_boxes(tmp_path / "boxes.txt").tolist() == BOXES


def test_corners_become_sizes():
    assert parse_boxes("199 108 216 153", "f", corners=True).tolist() == [[199, 108, 17, 45]]


def test_absent_target_keeps_its_row():
    boxes = parse_boxes("NaN,NaN,NaN,NaN\n0,0,0,0\n1,2,3,4", "f")
    assert np.isnan(boxes[0]).all() and boxes[1:].tolist() == [[0, 0, 0, 0], [1, 2, 3, 4]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("x,y,w,h\n1,2,3,4\n\n1,2,3\n", "boxes.txt, row 4"),
        ("1,2,3,4\n1,2,3,4,5\n1,2,3\n", "row 2"),
        ("n/a,2,3,4\n1,2,3,4", "row 1"),
        ("#VALUE!,2,3,4\n1,2,3,4", "row 1"),
        ("1,(2),3,4", "row 1"),
        ("1,2,3,4,5", "5 numbers"),
        ("x,y,w,h\n", "no numbers"),
        ("1,5 2,5 3,5 4,5", "ambiguous"),
        ("1.200;2,5;3;4", "ambiguous"),
        ("1\x00,\x002\x00", "UTF-8"),
    ],
)
def test_invalid_text_is_rejected_with_its_cause(text, message):
    with pytest.raises(UserError, match=message):
        parse_boxes(text, "boxes.txt")


def test_parse_box_requires_exactly_one_box():
    assert parse_box("1, 2, 3, 4", "--box") == (1, 2, 3, 4)
    with pytest.raises(UserError, match="2 boxes"):
        parse_box("1,2,3,4\n1,2,3,4", "--box")


def test_iou_broadcasts_and_is_zero_for_empty_boxes():
    others = [(0, 0, 10, 10), (5, 0, 10, 10), (20, 20, 5, 5), (0, 0, 0, 0), (np.nan,) * 4]
    assert compute_iou((0, 0, 10, 10), others).tolist() == pytest.approx([1, 1 / 3, 0, 0, 0])


def test_error_names_a_malformed_first_row():
    with pytest.raises(UserError, match="row 1"):
        parse_boxes(",20,30,40\n11,21,30,40\n12,22,31,41", "boxes")
