"""Warnings about bars that read cleanly but could mislead a study."""

import numpy as np

from trials.bars.series import Bars, Floats

_SPLIT_SIZED = np.log(1.4)
_GAP_DEVIATIONS = 12
_LEAST_GAP = 0.02


def data_warnings(bars: Bars, unused_adjustment: Floats | None) -> list[str]:
    """`unused_adjustment` is Adj Close over Close, where the study trades the plain closes."""
    found = []

    def warn(flagged: np.ndarray, what: str, advice: str) -> None:
        if flagged.any():
            first = bars.timestamp(int(flagged.argmax()))
            found.append(f"{what} at {flagged.sum():,} bars, first at {first}. {advice}")

    if unused_adjustment is not None:
        steps = np.abs(np.diff(np.log(unused_adjustment), prepend=np.log(unused_adjustment[0])))
        warn(
            steps > _SPLIT_SIZED,
            "Close and Adj Close part by a split-sized jump",
            "Set task.adjusted to true.",
        )
    gaps = np.abs(np.log(bars.open / np.r_[bars.open[0], bars.close[:-1]]))
    usual = 1.4826 * np.median(np.abs(bars.returns))
    warn(
        gaps > max(_GAP_DEVIATIONS * usual, _LEAST_GAP),
        "The open is far from the last close",
        "Check for splits or contract rolls: futures must be back-adjusted.",
    )
    warn(bars.high < bars.low, "The high is below the low", "Check the order of the columns.")
    return found
