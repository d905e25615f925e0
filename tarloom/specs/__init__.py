"""Validated settings. Each transform takes the few that it needs, and the config is made of them."""

from tarloom.specs.base import Count, OnDuplicate, Secrets, Size, Spec, Texts, Url, Urls
from tarloom.specs.fields import ArraySpec, Fields, FieldsLike, FieldSpec, FieldType, Shape, dtype_name, field_specs
from tarloom.specs.input import InputSpec, OnDamage
from tarloom.specs.limits import Limits
from tarloom.specs.naming import NamingSpec
from tarloom.specs.output import OutputSpec
from tarloom.specs.splits import SPLIT_NAME, Shares, SplitFrom, SplitSpec
from tarloom.specs.tables import TableSpec, table_specs

__all__ = [
    "SPLIT_NAME",
    "ArraySpec",
    "Count",
    "FieldSpec",
    "FieldType",
    "Fields",
    "FieldsLike",
    "InputSpec",
    "Limits",
    "NamingSpec",
    "OnDamage",
    "OnDuplicate",
    "OutputSpec",
    "Secrets",
    "Shape",
    "Shares",
    "Size",
    "Spec",
    "SplitFrom",
    "SplitSpec",
    "TableSpec",
    "Texts",
    "Url",
    "Urls",
    "dtype_name",
    "field_specs",
    "table_specs",
]
