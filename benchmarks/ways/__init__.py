"""The ways to capture a training step: tensortap, its peers and the limits."""
