"""What a job is told: SEEN_KEY, SEEN_ATTEMPT, and the cells of --split."""
import pytest

PRINT = ("--", "printf", "[%s]")


@pytest.mark.parametrize("columns, row, cells", [
    (["--field", 1, "--delimiter", " "], "key  a,b;c $(d) * ", "[key][a,b;c][$(d)][*]"),
    (["--field", 2], 'a b,"k ""e"" y",,"x,\ny",', '[a b][k "e" y][][x,\ny][]'),
    (["--field", 1], "key\ta, b\tc", "[key][a, b][c]"),
    (["--field", 2, "--delimiter", "|"], "a b|key|c,d", "[a b][key][c,d]"),
    ([], "a,b c", "[a,b][c]"), ([], "a b\tc", "[a b][c]"), ([], "", "[]")])
def test_a_row_is_split_as_it_was_read(seen, columns, row, cells):
    assert seen("run", ":memory:", *columns, "--split", *PRINT, input=[row]).out == cells
    seen("offer", "f", *columns, input=[row])
    assert seen("run", "f", "--queue", "--drain", "--split", *PRINT).out == cells


def test_a_row_that_could_be_cut_either_way_is_cut_as_its_table_is(seen):
    rows = ["id;price", "1;0,1"]
    assert seen("run", ":memory:", "--field", "id", "--split", *PRINT, input=rows).out == "[1][0,1]"


def test_only_a_lone_placeholder_is_split(seen):
    result = seen("run", ":memory:", "--split", "--delimiter", ",", *PRINT, "{}", "-{}", "{}",
                  input=["a b,c"])
    assert result.out == "[a b][c][-a b,c][a b][c]"


def test_a_job_finds_its_key_unless_no_variable_can_hold_it(seen):
    job = ("--", "sh", "-c", 'echo "${SEEN_KEY-none} $SEEN_ATTEMPT"')
    rows = ["a,$(b) c", "," + "k" * (128 * 1024 - 2)]
    assert seen("run", ":memory:", "--field", 2, *job, input=rows).lines == ["$(b) c 1", "none 1"]
