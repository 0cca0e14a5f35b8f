"""Phrases that the errors and the report share."""

KEEP_ALL = 'Record with WindowListener("*"), which keeps all that replay needs.'


def some_of(items: list[str], most: int = 4) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
