import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from spark_cmdi.errors import InputError
from spark_cmdi.runtime.files import Files, literal

ODD = "a b%20c#d [1] 北京"


def test_files_round_trip_under_any_name(spark, store, tmp_path):
    files, folder = Files(spark), f"{store}/{ODD}"
    files.write(f"{folder}/deep/one", bytes(range(256)))
    files.write(f"{folder}/empty", b"")
    assert (tmp_path / ODD / "deep" / "one").read_bytes() == bytes(range(256))
    assert files.read(f"{folder}/deep/one") == bytes(range(256))
    assert files.read(f"{folder}/deep/one", limit=2) == b"\0\1"
    assert [(file.path, file.size) for file in files.walk(folder)] == [
        (f"{folder}/deep/one", 256),
        (f"{folder}/empty", 0),
    ]
    assert [entry.path for entry in files.glob(folder)] == [folder]
    assert [entry.name for entry in files.glob(f"{literal(folder)}/e*")] == ["empty"]

    files.copy(folder, str(tmp_path / "copy"))
    files.rename(folder, f"{store}/moved")
    files.delete_if_empty(f"{store}/moved")
    assert not files.exists(folder)
    assert files.read(f"{store}/moved/deep/one") == (tmp_path / "copy" / "deep" / "one").read_bytes()
    assert not list((tmp_path / "copy").rglob("*.crc"))
    files.delete(f"{store}/moved")
    assert [entry.name for entry in files.children(store)] == ["copy"]


def test_a_missing_folder_is_empty_and_a_file_lists_itself(spark, store):
    files = Files(spark)
    files.write(f"{store}/file", b"")
    assert files.children(f"{store}/gone") == files.children(f"{store}/file/below") == []
    assert [entry.name for entry in files.children(f"{store}/file")] == ["file"]


def test_an_exclusive_write_keeps_the_first(spark, store):
    files = Files(spark)
    files.write(f"{store}/claim", b"first", exclusive=True)
    with pytest.raises(FileExistsError):
        files.write(f"{store}/claim", b"second", exclusive=True)
    assert files.read(f"{store}/claim") == b"first"


def test_spark_agrees_on_what_a_path_means(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = Files(spark)
    assert files.qualify(f"./{ODD}/") == files.qualify(f"file://{tmp_path}/{ODD}") == f"file:{tmp_path}/{ODD}"
    files.write(f"{ODD}/a.txt", b"hello")
    assert spark.read.text(literal(files.qualify(ODD))).first().value == "hello"


def test_an_unknown_scheme_is_bad_input_without_its_password(spark):
    with pytest.raises(InputError, match="connector") as refusal:
        Files(spark).exists("nosuch://ann:hunter2@place/in")
    assert "hunter2" not in str(refusal.value)


def test_a_folder_can_be_listed_while_its_files_come_and_go(tmp_path):
    files, stopped = Files(None), threading.Event()

    def churn():
        for number in itertools.takewhile(lambda _: not stopped.is_set(), itertools.count()):
            files.write(f"{tmp_path}/{number + 1}", b"")
            files.delete(f"{tmp_path}/{number}")

    (tmp_path / "stays").touch()
    with ThreadPoolExecutor() as pool:
        pool.submit(churn)
        try:
            assert all(files.children(str(tmp_path))[-1].name == "stays" for _ in range(3000))
        finally:
            stopped.set()
