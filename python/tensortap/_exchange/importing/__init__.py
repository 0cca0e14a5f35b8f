"""Reads other tools' files into a run."""
