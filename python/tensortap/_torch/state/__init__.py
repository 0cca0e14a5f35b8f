"""Takes what a model keeps between steps."""
