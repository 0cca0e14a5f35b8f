"""What differs between training frameworks: one adapter each, which imports nothing of theirs."""
