import shutil

import pytest

from benchmarks.accuracy.results import read_results
from runtime.errors import UserError

NAMES = ["car", "red_car"]


def write_results(directory, prefix="", names=NAMES):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        (directory / f"{prefix}{name}.txt").write_text(f"{len(name)},2,3,4\n")
    return directory


@pytest.mark.parametrize("prefix", ["", "My_Net_"])
@pytest.mark.parametrize("zipped", [False, True])
def test_each_sequence_gets_its_own_file(tmp_path, prefix, zipped):
    source = write_results(tmp_path / "all/nested", prefix).parent
    write_results(source / "__MACOSX/nested", prefix)
    if zipped:
        shutil.make_archive(str(source), "zip", str(source))
        source = source.with_suffix(".zip")
    assert {name: rows[0, 0] for name, rows in read_results(source, NAMES, True).items()} == {
        "car": 3,
        "red_car": 7,
    }


def test_numbers_are_rounded_as_they_are_stored(tmp_path):
    (tmp_path / "corners.txt").write_text("0.4 0.4 10.6 0.4 10.6 10.6 0.4 10.6\n")
    (tmp_path / "sides.txt").write_text("0.4,0.4,10.2,10.2\n")
    rounded = read_results(tmp_path, ["corners", "sides"], True)
    assert [rounded[name].tolist() for name in ("corners", "sides")] == [[[0, 0, 11, 11]], [[0, 0, 10, 10]]]
    assert read_results(tmp_path, ["sides"], False)["sides"].tolist() == [[0.4, 0.4, 10.2, 10.2]]


def test_missing_sequence_is_not_matched_by_suffix(tmp_path):
    with pytest.raises(UserError, match="no result for car:"):
        read_results(write_results(tmp_path, names=["red_car", "bus"]), [*NAMES, "bus"], True)


def test_two_trackers_in_one_directory_are_rejected(tmp_path):
    with pytest.raises(UserError, match="several results"):
        read_results(write_results(write_results(tmp_path, "A_"), "B_"), NAMES, True)


def test_corrupt_archive_or_row_is_named_in_the_error(tmp_path):
    (tmp_path / "a.zip").write_bytes(b"PK")
    with pytest.raises(UserError, match="cannot unpack"):
        read_results(tmp_path / "a.zip", NAMES, True)
    (write_results(tmp_path) / "car.txt").write_text("1,2,3,4\n1,2,x,4\n")
    with pytest.raises(UserError, match="car.txt, row 2"):
        read_results(tmp_path, NAMES, True)
