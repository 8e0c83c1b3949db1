from qtuning.operations.ancestry import NAMES_KEPT, Ancestry, spelled_lineage
from qtuning.prompts.start_queue import MAX_LINEAGE
from tests.streams import cli, drain, teach, workspace_of


def test_a_lineage_names_each_version_and_skips_those_that_were_rolled_back(stream):
    assert NAMES_KEPT == MAX_LINEAGE
    teach(stream, "a")
    for text in ("a cat", "a dog", "a fish"):
        stream.add("a", [{"text": text, "label": "animal"}], append=True)
        drain(stream)
        if text == "a dog":
            stream.rollback(2)
    teach(stream, "b")
    head = workspace_of(stream).head()
    ((_, step),) = head.steps(1)
    spelled = spelled_lineage(step.training.report.lineage, Ancestry(head.objects).arrivals(step))
    assert spelled == ["a (arrival 4)", "a (arrival 2)", "a (arrival 1)"]
    assert stream.show(task="b").steps[0].lineage_arrivals == [4, 2, 1]
    shown = " ".join(cli("-C", workspace_of(stream).root, "show", "--task", "b").out.split())
    assert ", which started from ".join(spelled) in shown


def test_a_start_that_no_step_made_keeps_its_name():
    assert spelled_lineage(["a", "(merged)"], [3]) == ["a (arrival 3)", "merged"]
