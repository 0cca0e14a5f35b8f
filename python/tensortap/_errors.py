"""The exceptions and the warning that tensortap raises."""


class Error(Exception):
    """Any failure of set-up or reading. The message names the cause and the way out."""


class BadValueError(Error, ValueError):
    """An unknown setting, a bad value or a bad argument."""


class NoRunError(Error, FileNotFoundError):
    """The path holds no run."""


class DamageError(Error):
    """Stored bytes fail their checksum or are gone. Other records stay readable."""


class CaptureWarning(UserWarning):
    """Something is not being captured, or capture is slowing the training."""
