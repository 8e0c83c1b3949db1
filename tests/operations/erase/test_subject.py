from qtuning.operations.erase.subject import Subject
from tests.tiny import tiny_entities


def test_an_entity_matches_by_its_label_and_not_by_the_names_of_its_fields():
    table = tiny_entities(8)
    assert not any(Subject(None, ["start", "End", "label"]).rows_in(table))
    expected = [any(one["label"] == "colour" for one in entities) for entities in table["entities"].to_pylist()]
    assert Subject(None, ["colour"]).rows_in(table) == expected and any(expected)
