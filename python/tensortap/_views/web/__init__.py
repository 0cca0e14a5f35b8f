"""The web dashboard. static/ is the page, and api.py answers it."""
