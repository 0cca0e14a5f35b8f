"""Writes a run's records as other tools' files."""
