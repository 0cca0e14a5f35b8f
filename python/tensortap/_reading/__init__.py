"""The reading side of the package. It loads HDF5 and NumPy, and PyTorch only for `.tensor`."""

from tensortap._reading.alert import Alert
from tensortap._reading.analyses import diagnose, diff
from tensortap._reading.fingerprint import Fingerprint
from tensortap._reading.reader import Reader as Reader
from tensortap._reading.record import Record
from tensortap._reading.statistics import Histogram, Stats
from tensortap._reading.status import Gap, RankStatus, Status
from tensortap._reading.trigger import Trigger

__all__ = [
    "Alert",
    "Fingerprint",
    "Gap",
    "Histogram",
    "RankStatus",
    "Record",
    "Stats",
    "Status",
    "Trigger",
    "diagnose",
    "diff",
]
