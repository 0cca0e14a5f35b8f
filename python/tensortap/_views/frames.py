"""A run's curves as a pandas table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tensortap._errors import BadValueError
from tensortap._reading.reader import Reader
from tensortap._reading.scope import Scope


def to_pandas(
    reader: Reader, pattern: str, stat: str | Sequence[str] | None, scope: Scope
) -> pd.DataFrame:
    stats = [stat] if stat is None or isinstance(stat, str) else list(stat)
    if not stats:
        raise BadValueError("stat is empty. Name a statistic, or give None for logged numbers.")
    labels = ["value" if each is None else each for each in stats]

    def table(name: str) -> pd.DataFrame:
        columns = {}
        for label, each in zip(labels, stats, strict=True):
            steps, values = reader.series(
                name, each, scope.start, scope.stop, mode=scope.mode, rank=scope.rank
            )
            columns[label] = pd.Series(values, index=steps)
        # A live run may have grown between one statistic and the next.
        return pd.concat(columns, axis=1, join="inner")

    names = scope.names_with_curves(reader, pattern, numbers=stat is None)
    tables = {name: found for name in names if len(found := table(name))}
    # No record has an empty name, so that gives the columns alone, and checks the statistics.
    frame = pd.concat(tables.values() or [table("")]).rename_axis("step").reset_index()
    codes = np.repeat(np.arange(len(tables)), [len(each) for each in tables.values()])
    frame.insert(0, "name", pd.Categorical.from_codes(codes, list(tables)))
    return frame
