import pytest

from calib.runtime import InputError, parallel_map, whole_file, whole_folder


def write_result(path, text, overwrite=False, error=None):
    with whole_folder(path, overwrite) as folder:
        (folder / "summary.json").write_text(text)
        if error:
            raise error


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_what_was_there_and_nothing_else(tmp_path, error):
    write_result(tmp_path / "old", "first")
    for name in "old", "new":
        with pytest.raises(type(error)):
            write_result(tmp_path / name, "second", True, error)
    with pytest.raises(type(error)), whole_file(tmp_path / "old/summary.json") as scratch:
        scratch.write_text("second")
        raise error
    assert [path.name for path in tmp_path.rglob("*")] == ["old", "summary.json"]
    assert (tmp_path / "old/summary.json").read_text() == "first"


def test_overwriting_keeps_a_users_own_files(tmp_path):
    write_result(tmp_path / "out", "first")
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        write_result(tmp_path / "out", "second")
    write_result(tmp_path / "out", "second", overwrite=True)
    assert {p.name: p.read_text() for p in (tmp_path / "out").iterdir()} == {
        "summary.json": "second",
        "notes.txt": "mine",
    }


def test_a_folder_that_is_no_result_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="not a result"):
        write_result(tmp_path, "new", overwrite=True)
    with pytest.raises(InputError, match="is a file"):
        write_result(tmp_path / "thesis.tex/out", "new")


@pytest.mark.parametrize("cores", [1, 2])
def test_parallel_map_keeps_order_and_passes_errors_on(cores):
    assert parallel_map(lambda x: x * x, range(20), cores) == [x * x for x in range(20)]
    stopped = []
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda x: 1 / x, range(20), cores, lambda: stopped.append(True))
    assert stopped == [True]
