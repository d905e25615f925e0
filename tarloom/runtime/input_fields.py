"""What inputs with a schema say of their fields, beyond the payloads. The output's fields inherit it."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from tarloom.model import ColumnType


class InputField(Struct, frozen=True):
    """A field as one input describes it."""

    place: int
    """Among that input's fields."""
    classes: tuple[str, ...] = ()
    """The labels, in the order of their numbers."""
    varying_axes: tuple[int, ...] = ()
    """The axes whose size may differ among samples."""
    column: ColumnType | None = None
    """Its type as a column of Parquet or TFRecord."""


InputFields = Mapping[str, set[InputField]]
"""By the field's name in the job. Inputs may disagree."""


def in_input_order(names: Iterable[str], inputs: InputFields) -> list[str]:
    """Sort fields as the inputs have them. The others follow by name."""
    return sorted(
        names,
        key=lambda name: (0, min(field.place for field in inputs[name]), name) if inputs.get(name) else (1, 0, name),
    )


def inherited_classes(described: Iterable[InputField]) -> list[str]:
    """Return the inputs' labels in order. The longest list keeps its numbers, and the others add what it lacks."""
    lists = sorted({field.classes for field in described}, key=lambda labels: (-len(labels), labels))
    if not lists:
        return []
    known = set(lists[0])
    return [*lists[0], *dict.fromkeys(label for labels in lists[1:] for label in labels if label not in known)]


def renumbers_classes(described: set[InputField]) -> bool:
    """Whether some input gave a label another number than `inherited_classes` does."""
    merged = tuple(inherited_classes(described))
    return any(merged[: len(field.classes)] != field.classes for field in described)


def input_columns(inputs: InputFields) -> dict[str, ColumnType]:
    """Return the type of each field that all inputs give as the same kind of column."""
    found = {name: {field.column for field in described} for name, described in sorted(inputs.items())}
    return {name: column for name, own in found.items() if len(own) == 1 for column in own if column}


def varying_axes(described: Iterable[InputField]) -> set[int]:
    return {axis for field in described for axis in field.varying_axes}
