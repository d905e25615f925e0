"""What samples are compared by."""

import re

from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import FieldPath
from tarloom.names import member_suffix

_FIELD_NAME = re.compile(r"\w[\w.-]*")


class Key:
    """The name of a field, which stands for its payload, or an expression. Only the data can tell `a.b` apart."""

    def __init__(self, text: str, setting: str = "dedupe") -> None:
        self.text = text.strip()
        self.expression: Expression | None = None
        """None for a name such as `0.jpg`, which only a field can have."""
        try:
            self.expression = Expression(self.text, setting)
        except ConfigError:
            if not _FIELD_NAME.fullmatch(self.text):
                raise

    @property
    def paths(self) -> list[FieldPath]:
        return self.expression.paths if self.expression else []

    @property
    def reads_values(self) -> bool:
        """Whether it can be more than a name."""
        return self.expression is not None and not self.text.isidentifier()

    def names_field(self, field: str, ext: str = "") -> bool:
        """A field answers to its name with and without its extension."""
        return self.text.lower() in (field, field.removesuffix(f".{ext}"), member_suffix(field, ext))
