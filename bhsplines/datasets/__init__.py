"""Small public-domain data sets."""

from importlib import resources

import pandas as pd


def engel() -> pd.DataFrame:
    """Annual `foodexp` and `income` of 235 Belgian working-class households, in francs.

    From Engel (1857), as used by Koenker and Bassett (1982), Econometrica 50, 43-61.
    """
    return _read("engel.csv")


def nhanes() -> pd.DataFrame:
    """The body mass index `bmi`, `sex` and `age` in whole years of 2,830 US children, aged 2 to 19.

    From the US National Center for Health Statistics, NHANES 2017-2018, without its sampling weights.
    """
    return _read("nhanes.csv")


def nino12() -> pd.DataFrame:
    """Monthly Niño 1+2 sea-surface temperature anomalies `x` in degrees Celsius, at times `t` in years.

    NOAA ERSST.V3B, 1950 to 2010, less each calendar month's mean.
    """
    return _read("nino12.csv")


def _read(name: str) -> pd.DataFrame:
    with resources.files(__name__).joinpath(name).open() as file:
        return pd.read_csv(file)
