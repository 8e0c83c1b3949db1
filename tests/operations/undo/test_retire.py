import pytest

from qtuning import InputError
from tests.streams import answers, cli, drain, rows


@pytest.mark.parametrize("task", [None, "b"])
def test_a_retired_task_is_silent_until_a_rollback(abc, task):
    before, queue = answers(abc, "b"), abc.status().queue
    assert abc.retire("b").removed == ["b"] and abc.retire("b").revision is None
    status = abc.status()
    assert (status.tasks, status.retired, status.queue) == (["a", "c"], ["b"], queue)
    with pytest.raises(InputError, match="retired at revision 4: `qtuning rollback 3 --task b`"):
        answers(abc, "b")
    change = abc.rollback(3, task=task)
    assert (change.restored, change.held, answers(abc, "b"), abc.status().retired) == (["b"], [], before, [])
    assert (abc.rollback(4, task=task).removed, abc.status().retired) == (["b"], ["b"])


def test_only_a_whole_new_version_brings_it_back_by_itself(abc):
    abc.add("b", rows(7)["train"], append=True)
    assert abc.retire("b").held == ["b"] and drain(abc) == []
    abc.retry("b")
    assert "was retired" in drain(abc)[0].reason
    with pytest.raises(InputError, match="was retired"):
        abc.add("b", rows(8)["train"], append=True)
    assert abc.forget("a").scores.keys() == {"c"} and abc.status().tasks == ["c"]
    abc.add("b", rows(9))
    drain(abc)
    assert (abc.status().tasks, abc.status().retired) == (["c", "b"], []) and abc.verify().ok


def test_the_help_of_each_tells_the_five_apart():
    for command in ("rollback", "retire", "forget", "discard", "erase"):
        lines = [line.split() for line in cli(command, "--help").out.splitlines()]
        assert ["retire", "one", "task", "no", "yes", "rollback"] in lines
