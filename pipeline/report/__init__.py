"""The HTML report in an output folder."""

from tarloom.pipeline.report.render import load_template, render_report

__all__ = ["load_template", "render_report"]
