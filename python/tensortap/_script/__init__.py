"""The part of `tensortap run` that lives inside the script's processes.

`startup/sitecustomize.py` waits for PyTorch to be imported, `search` for a model to be trained.
"""
