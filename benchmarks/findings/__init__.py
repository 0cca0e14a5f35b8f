"""How often alerts, `diagnose` and `diff` are right on real training."""
