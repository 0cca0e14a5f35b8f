"""Other tools' files: `exporting.export_run`, `importing.import_files`, and what they share."""
