import json
import shutil

import numpy as np
import pytest

from benchmarks.accuracy import annotations, batch
from benchmarks.accuracy.cli import build_parser, run_evaluation
from runtime.boxes import format_box_row, read_boxes
from runtime.bundle import SHIPPED
from runtime.cli.demo import write_demo
from runtime.errors import UserError

PERFECT = 100 * 20 / 21


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags):
        run_evaluation(build_parser().parse_args([*map(str, flags), "--json", "scores.json"]))
        return json.loads((tmp_path / "scores.json").read_text())

    return run


@pytest.fixture
def data(tmp_path):
    for seed, name in enumerate(("a", "b")):
        write_demo(tmp_path / "data" / name, frames=5, size=(160, 120), seed=seed)
    return tmp_path / "data"


@pytest.fixture
def tracked_names(monkeypatch):
    """The names of the sequences that are tracked. Plots are skipped, for speed."""
    names, run_one_pass = [], batch.run_one_pass
    monkeypatch.setattr(
        batch,
        "run_one_pass",
        lambda tracker, pair, *rest: names.append(pair.name) or run_one_pass(tracker, pair, *rest),
    )
    monkeypatch.setattr("benchmarks.plots.plot_curves", lambda *_: None)
    return names


def copy_truths(data, directory):
    directory.mkdir()
    for sequence in data.iterdir():
        shutil.copy(str(sequence / "groundtruth.txt"), str(directory / f"{sequence.name}.txt"))
    return directory


@pytest.mark.parametrize(
    "dataset, archive, published",
    [
        ("gtot", "APFNet-GTOT", {"pr": 90.5, "sr": 73.7}),
        ("lasher", "APFNet-LasHeR", {"pr": 50.0, "npr": 43.9, "sr": 36.2}),
        ("rgbt234", "MaCNet-RGBT234", {"pr": 79.0, "sr": 55.4}),
    ],
)
def test_published_results_give_the_published_scores(run, real_data, dataset, archive, published):
    pytest.importorskip("rgbt")
    scores = run("--dataset", dataset, "--results", real_data / "published" / f"{archive}.zip")
    assert {metric: scores[metric] for metric in published} == pytest.approx(published, abs=0.15)
    assert len(scores["attributes"]) == {"gtot": 0, "lasher": 19, "rgbt234": 12}[dataset]


@pytest.mark.parametrize(
    "dataset, name", [("gtot", "GTOT"), ("rgbt210", "RGBT210"), ("rgbt234", "RGBT234"), ("lasher", "LasHeR")]
)
def test_rgbt_package_reads_our_rows_and_agrees(run, tmp_path, monkeypatch, dataset, name):
    rgbt = pytest.importorskip("rgbt")
    monkeypatch.setattr(rgbt.utils, "_strict", dataset != "gtot")
    names = annotations.list_official_sequences(dataset)[:4]
    monkeypatch.setattr(annotations, "list_official_sequences", lambda _: names)
    random = np.random.RandomState(0)
    for sequence, annotated in annotations.load_packaged_annotations(dataset).items():
        boxes = annotated.truths[0] + random.normal(0, 7, (annotated.frames, 4))
        (tmp_path / f"{sequence}.txt").write_text("".join(map(format_box_row, boxes)))
    (tmp_path / "names.lst").write_text("\n".join(names))
    actual = run("--dataset", dataset, "--results", tmp_path)
    reference = getattr(rgbt, name)(seq_name_path=str(tmp_path / "names.lst"))
    reference("ours", str(tmp_path))
    for metric in {"pr", "sr", "npr"} & set(actual):
        function = getattr(reference, "M" * (dataset in ("gtot", "rgbt234")) + metric.upper())
        assert actual[metric] == pytest.approx(100 * function("ours")[0], abs=0.1)  # Its float32 moves ties.
    for label, scores in actual["attributes"].items():
        assert scores["frames"] == sum(actual["sequences"][n]["frames"] for n in getattr(reference, label))


def test_directories_print_each_sequence_and_attribute(run, data, tmp_path, capsys):
    results = copy_truths(data, tmp_path / "theirs")
    (results / "b.txt").write_text("0,0,1,1\n" * 5)
    (tmp_path / "tags.txt").write_text("night: a\n")
    scores = run("--data", data, "--results", results, "--attributes", "tags.txt")
    assert (scores["sr"], scores["attributes"]["night"]["sr"]) == pytest.approx((PERFECT / 2, PERFECT))
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["a", "5", "100.00", "95.24"] in lines and ["b", "5", "0.00", "0.00"] in lines


def test_curves_are_drawn(run, data, tmp_path):
    pytest.importorskip("matplotlib")
    run("--data", data, "--results", copy_truths(data, tmp_path / "a $x^$ b"), "--plot", "curves.png")
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_wrong_row_count_names_its_sequence(run, data, tmp_path):
    results = copy_truths(data, tmp_path / "theirs")
    (results / "b.txt").write_text("1,2,3,4\n" * 4)
    with pytest.raises(UserError, match="b has 4 result rows for 5"):
        run("--data", data, "--results", results)
    (data / "a/groundtruth.txt").write_text("1,2,3,4\n")
    with pytest.raises(UserError, match="a has 5 frames and 1 annotated"):
        run("--data", data)
    assert not (tmp_path / "scores.json").exists()


def test_vtuav_scores_every_tenth_row(run, tmp_path):
    directory = tmp_path / "test_ST/bus"
    write_demo(directory, frames=12, size=(160, 120))
    rows = (directory / "groundtruth.txt").read_text().splitlines(keepends=True)
    (directory / "groundtruth.txt").unlink()
    for name in ("rgb.txt", "ir.txt"):
        (directory / name).write_text("".join(rows[::10]))
    (tmp_path / "bus.txt").write_text(
        "".join(row if i % 10 == 0 else "0,0,1,1\n" for i, row in enumerate(rows))
    )
    flags = "--dataset", "vtuav", "--data", "test_ST", "--results", "."
    scores = run(*flags)
    assert (scores["frames"], scores["pr"]) == (2, 100)
    (tmp_path / "bus.txt").write_text("".join(rows[:11]))
    with pytest.raises(UserError, match="bus has 11 result rows for 12 frames"):
        run(*flags)


def test_benchmark_scores_only_official_sequences_and_reports_missing_ones(run, data, tmp_path, capsys):
    pytest.importorskip("rgbt")
    (data / "a").rename(data / "10runone")
    scores = run("--dataset", "lasher", "--data", data, "--results", copy_truths(data, tmp_path / "theirs"))
    assert (list(scores["sequences"]), len(scores["missing"])) == (["10runone"], 244)
    assert "Not comparable" in capsys.readouterr().out


def test_sequences_with_equal_names_get_distinct_keys(data):
    shutil.copytree(str(data / "a"), str(data / "night/a"))
    assert sorted(annotations.open_sequences("folder", data)) == ["a", "b", "night-a"]


def test_scores_match_the_result_files_for_any_job_count(run, data, tmp_path, tracked_names):
    actual = run("--data", data, "--jobs", 2)
    assert (actual["model"], actual["streams"]) == ("dusiamie", "both")
    (directory,) = (tmp_path / "results").iterdir()
    assert read_boxes(directory / "a.txt").shape == (5, 4)
    assert run("--data", data, "--results", directory)["sr"] == actual["sr"]
    assert run("--data", data, "--jobs", 1, "--output", "serial")["sr"] == pytest.approx(actual["sr"], abs=1)


def test_resuming_tracks_only_what_changed(run, data, tmp_path, tracked_names):
    bundle = tmp_path / "bundle"
    shutil.copytree(str(SHIPPED / "dusiamie"), str(bundle))

    def rerun(*flags):
        del tracked_names[:]
        run("--data", data, "--output", "out", "--model", bundle, *flags)
        return sorted(tracked_names)

    assert rerun() == ["a", "b"]
    assert rerun() == []
    (tmp_path / "out/a.txt").write_text("1,2,3,4\n" * 5)
    assert rerun() == ["a"]
    shutil.copy(str(data / "a/visible/000002.jpg"), str(data / "b/visible/000002.jpg"))
    assert rerun() == ["b"]
    with (bundle / "search.onnx").open("ab") as graph:
        graph.write(b"\x32\x01x")  # Another file, and still a model: this sets its doc string.
    assert rerun() == ["a", "b"]
    assert rerun("--paper") == ["a", "b"]
    assert rerun("--paper", "--streams", "thermal") == ["a", "b"]


def test_failed_run_keeps_finished_results_and_deletes_stale_ones(run, data, tmp_path, tracked_names):
    flags = "--data", data, "--output", "out", "--jobs", 1
    run(*flags)
    (data / "b/visible/000003.jpg").write_bytes(b"broken")
    with pytest.raises(UserError, match="000003.jpg"):
        run(*flags, "--paper")
    assert [path.name for path in (tmp_path / "out").glob("*.txt")] == ["a.txt"]


def test_other_files_are_never_overwritten(run, data, tmp_path):
    reference = copy_truths(data, tmp_path / "theirs")
    with pytest.raises(UserError, match="contains other files"):
        run("--data", data, "--output", reference)
    with pytest.raises(UserError, match="end its name"):
        run("--data", data, "--plot", data / "a/groundtruth.txt")
    assert (reference / "a.txt").read_text() == (data / "a/groundtruth.txt").read_text()
