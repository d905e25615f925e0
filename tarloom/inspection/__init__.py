"""Looks at unfamiliar chunks, and works out the job that would read them."""

from tarloom.inspection.inspection import Inspection, inspect

__all__ = ["Inspection", "inspect"]
