"""The files that hold one JSON row a line."""

import json

import numpy as np
import pytest

from a3c_ps.rundir import files


def test_rolling_back_drops_later_rows_and_a_torn_line(tmp_path):
    path = tmp_path / "rows.jsonl"
    files.append_rows(path, [{"steps": n} for n in range(5)])
    files.append(path, b'{"steps": 1}')
    files.roll_back(path, lambda row: row["steps"] <= 2)
    files.append_rows(path, [{"steps": 9}])
    assert [json.loads(line)["steps"] for line in path.read_text().splitlines()] == [0, 1, 2, 9]
    files.roll_back(path, lambda row: False)
    assert path.read_text() == ""


def test_rows_read_backwards_as_they_do_forwards(tmp_path):
    path, random = tmp_path / "rows.jsonl", np.random.default_rng(0)
    written = [{"text": "x" * int(size)} for size in 10 ** random.uniform(0, 5.5, 60)]
    files.append_rows(path, written)
    assert list(files.newest_rows(path)) == written[::-1]


def test_rolling_back_parses_only_the_rows_that_it_drops(tmp_path):
    path, seen = tmp_path / "rows.jsonl", []
    files.append_rows(path, [{"steps": n} for n in range(20_000)])
    files.roll_back(path, lambda row: seen.append(row) or row["steps"] < 19_990)
    assert len(seen) == 11


@pytest.mark.parametrize("line", ['{"note": "mine"}', '{"steps": "many"}', "[1]", "[" * 9999])
def test_a_line_that_is_no_row_is_left_out_with_a_warning(tmp_path, caplog, line):
    path = tmp_path / "metrics.jsonl"
    row = {"steps": 1, "seconds": 2.0, "steps_per_second": 0.5, "score": None}
    path.write_text(f"{json.dumps(row)}\n{line}\n")
    assert list(files.read_rows(path)) == list(files.newest_rows(path)) == [row]
    assert "no row of a run, from line 2" in caplog.text


def test_episode_rows_thin_out_after_the_first_million():
    million = 2**20
    for first, share in ((1, 1), (million + 1, 2), (2 * million + 1, 4), (300 * million + 1, 512)):
        assert sum(map(files.has_row, range(first, first + 1024))) == 1024 // share


def test_a_tail_gives_each_new_row_once_through_roll_backs_and_resets(tmp_path):
    path = tmp_path / "rows.jsonl"
    files.append_rows(path, [{"n": 1}, {"n": 2}])
    tail = files.RowTail(lambda: path)
    files.append(path, b'{"n": 3}\n{"n"')
    assert (tail.new_rows(), tail.new_rows()) == ([{"n": 3}], [])
    files.roll_back(path, lambda row: row["n"] < 2)
    files.append_rows(path, [{"n": 4}, {"n": 5}, {"n": 6}])
    assert tail.new_rows() == [{"n": 4}, {"n": 5}, {"n": 6}]
    path.unlink()
    assert tail.new_rows() == []
    files.append_rows(path, [{"n": 7}])
    assert tail.new_rows() == [{"n": 7}]
