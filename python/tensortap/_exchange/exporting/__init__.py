"""Writes a run's records as other tools' files."""

from tensortap._exchange.exporting.formats import FORMATS, Exported, export_run
from tensortap._exchange.exporting.options import ExportOptions

__all__ = ["FORMATS", "ExportOptions", "Exported", "export_run"]
