import shutil
import threading

import pytest

from runtime.backends.engine_cache import EngineCache, format_build_command
from runtime.bundle import RANGES_FILE, load_bundle
from runtime.errors import UserError

BUNDLE = load_bundle("dusiamie")


def store_engines(cache, precision, search):
    cache.register(precision, cache.store(precision, "", {"search": search, "template": b"template"}))


def test_key_depends_on_graphs_ranges_and_platform_but_not_path_or_settings(tmp_path):
    copy = load_bundle(str(shutil.copytree(str(BUNDLE.directory), str(tmp_path / "copy"))))
    directory = EngineCache(BUNDLE, "a").directory
    assert EngineCache(copy._replace(tracking={}), "a").directory == directory
    retrained = copy._replace(graphs=dict(copy.graphs, search=copy.graphs["search"]._replace(sha256="0")))
    others = {EngineCache(BUNDLE, "b").directory, EngineCache(retrained, "a").directory}
    (copy.directory / RANGES_FILE).write_text("{}")
    assert len(others | {directory, EngineCache(copy, "a").directory}) == 4


def test_rebuild_deletes_only_what_it_replaces():
    cache = EngineCache(BUNDLE, "a")
    for precision, search in (("fp16", b"half"), ("int8", b"old"), ("int8", b"new")):
        store_engines(cache, precision, search)
    assert {path.read_bytes() for path in cache.directory.glob("*.engine")} == {b"template", b"half", b"new"}
    assert cache.load("int8").files["search"].read_bytes() == b"new"


@pytest.mark.parametrize("record", ["", "[]", '{"files": {}}'])
def test_corrupt_record_requires_a_rebuild(record):
    cache = EngineCache(BUNDLE, "a")
    store_engines(cache, "int8", b"engine")
    (cache.directory / "int8.json").write_text(record)
    with pytest.raises(UserError, match="PRECISION=int8"):
        cache.load("int8")


def test_command_quotes_a_bundle_directory(tmp_path):
    bundle = BUNDLE._replace(directory=tmp_path / "my $bundle")
    assert format_build_command(bundle, "int8") == f"make engine MODEL='{bundle.directory}' PRECISION=int8"


def test_second_build_waits_for_the_first(monkeypatch):
    waiting, order = threading.Event(), []
    monkeypatch.setattr("runtime.backends.engine_cache.logger.warning", lambda message: waiting.set())

    def second():
        with EngineCache(BUNDLE, "b").acquire_lock():
            order.append("second")

    thread = threading.Thread(target=second)
    with EngineCache(BUNDLE, "a").acquire_lock():
        thread.start()
        assert waiting.wait(60)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
