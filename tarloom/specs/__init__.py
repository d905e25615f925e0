"""Validated settings. Each transform takes the few that it needs, and the config is made of them.

The `fields` section depends on the field types, so it is in `tarloom.fields.spec`.
"""

from tarloom.specs.base import Count, OnDuplicate, Secrets, Size, Spec, Texts, Url, Urls
from tarloom.specs.input import InputSpec, OnDamage
from tarloom.specs.limits import Limits
from tarloom.specs.naming import NamingSpec
from tarloom.specs.output import OutputSpec
from tarloom.specs.splits import SPLIT_NAME, Shares, SplitFrom, SplitSpec
from tarloom.specs.tables import TableSpec, table_specs

__all__ = [
    "SPLIT_NAME",
    "Count",
    "InputSpec",
    "Limits",
    "NamingSpec",
    "OnDamage",
    "OnDuplicate",
    "OutputSpec",
    "Secrets",
    "Shares",
    "Size",
    "Spec",
    "SplitFrom",
    "SplitSpec",
    "TableSpec",
    "Texts",
    "Url",
    "Urls",
    "table_specs",
]
