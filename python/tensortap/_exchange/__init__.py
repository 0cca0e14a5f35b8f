"""Other tools' files: a module for each format and direction, and what they share."""
