"""`Calibration`: whether a binary model's probabilities mean what they say."""

import io

import numpy as np
from PIL import Image, ImageDraw

CALIBRATION = "calibration"
CALIBRATION_ERROR = "calibration_error"

_BINS = 10
_FINE_BINS = 480
_LEAST_LOGIT = -12
_SIDE = 320
_MARGIN = 36


class Calibration:
    """Sums of weights, scores and labels: in ten equal ranges, and in fine ones for the curve."""

    def __init__(self) -> None:
        self._coarse = np.zeros((3, _BINS))
        self._fine = np.zeros((3, _FINE_BINS))

    def add(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> None:
        with np.errstate(divide="ignore", invalid="ignore"):
            by_odds = (1 - np.log(scores / (1 - scores)) / _LEAST_LOGIT) / 2
        for sums, shares in ((self._coarse, scores), (self._fine, by_odds)):
            count = sums.shape[1]
            places = np.clip(
                np.nan_to_num(shares, posinf=1, neginf=0) * count, 0, count - 1
            ).astype(int)
            sums += [np.bincount(places, weights * x, count) for x in (1, scores, labels)]

    def results(self) -> dict[str, float]:
        """The mean score over the mean label, and the expected calibration error."""
        weights, scores, labels = self._coarse
        with np.errstate(divide="ignore", invalid="ignore"):
            return {
                CALIBRATION: float(scores.sum() / labels.sum()) if labels.any() else np.nan,
                CALIBRATION_ERROR: float(np.abs(scores - labels).sum() / weights.sum()),
            }

    def curve(self) -> bytes:
        """A PNG of the share of positives against the mean score, for each tenth of the rows."""
        fine = self._fine[:, self._fine[0] > 0]
        tenths = ((np.cumsum(fine[0]) - fine[0] / 2) / fine[0].sum() * _BINS).astype(int)
        weights, *sums = (np.bincount(tenths, each) for each in fine)
        points = np.transpose(sums)[weights > 0] / weights[weights > 0, None]
        most = min(float(np.nan_to_num(points).max(initial=0)) * 1.1, 1) or 1
        picture = Image.new("RGB", (_SIDE, _SIDE), "white")
        draw = ImageDraw.Draw(picture)
        low = _MARGIN
        high = _SIDE - _MARGIN
        draw.rectangle((low, low, high, high), outline="black")
        draw.line((low, high, high, low), "silver")
        shares = np.nan_to_num(points) / most * (high - low)
        places = [(low + x, high - y) for x, y in shares.tolist()]
        draw.line(places, "firebrick", 2)
        for x, y in places:
            draw.ellipse((x - 3, y - 3, x + 3, y + 3), "firebrick")
        draw.text((low, low - 16), f"share of positives, from 0 to {most:.3g}", "black")
        draw.text((low, high + 6), f"mean score, from 0 to {most:.3g}", "black")
        picture.save(content := io.BytesIO(), "png")
        return content.getvalue()
