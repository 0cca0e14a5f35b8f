"""Reads other tools' files into a run."""

from tensortap._exchange.importing.importer import Imported, import_files
from tensortap._exchange.importing.source import LAYOUTS, ImportOptions

__all__ = ["LAYOUTS", "ImportOptions", "Imported", "import_files"]
