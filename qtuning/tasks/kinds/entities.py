"""The kind of task whose rows have entities: labelled spans of their text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from qtuning.records import Answer, Entity, Truth
from qtuning.tasks.kinds.labels import SeveralLabels, numbered

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from qtuning.tasks.sheet import Fault


class Entities(SeveralLabels):
    """Each row has a list of entities, which are in order, do not overlap, and may be none."""

    answer_key, reader, onnx_writer = "entities", "entities.reader:EntityReader", "onnx_entities"
    reading: ClassVar[Mapping[str, Any]] = {}
    blank_advice = " Write [] for a row that has none."
    needs_encoder = (
        "marks spans of a text. Learn it in a stream on an encoder, such as the default model, intfloat/e5-small-v2."
    )

    def arrow_type(self) -> pa.DataType:
        import pyarrow as pa

        return pa.list_(pa.struct([("start", pa.int32()), ("end", pa.int32()), ("label", pa.string())]))

    def read(self, cell: Any, text: str, class_names: Sequence[str] | None) -> Truth | Fault:
        from qtuning.tasks.entities.cells import entities_in
        from qtuning.tasks.fields import field_text
        from qtuning.tasks.sheet import Fault

        if isinstance(found := entities_in(cell, text), Fault):
            return found
        for entity in found:
            if isinstance(label := field_text(entity["label"], "label"), Fault):
                return label
            if not label.strip():
                return Fault("an entity has no label", "Give it one")
        return found

    def labels_in(self, truth: list[Any]) -> list[str]:
        return [entity["label"] for entity in truth]

    def renamed(self, truth: list[Any], names: Mapping[str, str | None]) -> list[Any]:
        renamed = (entity | {"label": names.get(entity["label"], entity["label"])} for entity in truth)
        return [entity for entity in renamed if entity["label"] is not None]

    def moved(self, truth: list[Entity], source: str, text: str) -> list[Entity]:
        from qtuning.tasks.entities.spans import moved

        return moved(truth, source, text)

    def mentions(self, table: pa.Table) -> tuple[pa.ChunkedArray, np.ndarray]:
        import pyarrow.compute as pc

        entities, rows = super().mentions(table)
        return pc.struct_field(entities, "label"), rows

    def classes(self, table: pa.Table) -> np.ndarray:
        """Offsets do not count, since they differ between twins."""
        import pyarrow as pa

        return numbered(pa.array(["\0".join(self.labels_in(truth)) for truth in table[self.truth].to_pylist()]))

    def prediction(self, answer: Answer) -> list[Any]:
        return [{"start": one["start"], "end": one["end"], "label": one["label"]} for one in answer["entities"]]

    def rivals(self, answer: Answer) -> list[float]:
        """Yes and no for the entity that is most in doubt. A text with none counts as nearly certain."""
        share = min((entity["probability"] for entity in answer["entities"]), default=0.9)
        return [max(share, 0.5), 1 - max(share, 0.5)]

    def cell(self, truth: list[Entity], text: str) -> str:
        from qtuning.tasks.entities.markup import marked_up

        return marked_up(text, truth)

    def worded(self, truth: list[Any], text: str) -> str:
        return "; ".join(f"{one['label']}: {text[one['start'] : one['end']]}" for one in truth) or "(no entity)"

    def spoken(self, answer: Answer) -> str:
        found = (f"{one['label']}: {one['text']} ({one['probability']:.2f})" for one in answer["entities"])
        return "; ".join(found) or "(no entity)"
