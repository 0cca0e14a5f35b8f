"""Takes the tensors of modules that run uncompiled."""
