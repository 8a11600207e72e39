"""The table that the examples share."""

import sys

import pandas as pd


def load() -> tuple[pd.DataFrame, str]:
    """The rows and the label's name: the CSV file on the command line, or California housing.

    In a file, the label is the column named after it on the command line, or else the last one.
    """
    if len(sys.argv) > 1:
        rows = pd.read_csv(sys.argv[1])
        return rows, sys.argv[2] if len(sys.argv) > 2 else rows.columns[-1]

    from sklearn.datasets import fetch_california_housing

    return fetch_california_housing(as_frame=True).frame, "MedHouseVal"
