"""What `tensortap demo` shows. Each story has `show`, and `NAMES` to tell its runs by."""
