"""The definition of tone mapping, in float64, with the formulas as the ITU-R gives them."""

import numpy as np

M1, M2, C1, C2, C3 = 0.1593017578125, 78.84375, 0.8359375, 18.8515625, 18.6875
A = 0.17883277
B, C = 1 - 4 * A, 0.5 - A * np.log(4 * A)
SDR_WHITE = 203  # nits: BT.2408's HDR reference white


def _to_xyz(*primaries):
    """Return the matrix from RGB to XYZ, for the (x, y) of three primaries and a D65 white."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, (0.3127, 0.3290))]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


BT709 = _to_xyz((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
BT2020 = _to_xyz((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))


def pq_eotf(signal):
    power = signal ** (1 / M2)
    return 10000 * (np.maximum(power - C1, 0) / (C2 - C3 * power)) ** (1 / M1)


def pq_inverse_eotf(nits):
    power = (nits / 10000) ** M1
    return ((C1 + C2 * power) / (1 + C3 * power)) ** M2


def hlg_eotf(signal):
    """For BT.2100's reference display of 1000 nits."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - C) / A) + B) / 12)
    return 1000 * scene * (scene @ BT2020[1])[..., None] ** 0.2


def _eetf(nits, peak):
    """BT.2390's, from a display of `peak` nits to SDR white. Both are black at 0."""
    top = pq_inverse_eotf(peak)
    e1, most = pq_inverse_eotf(nits) / top, pq_inverse_eotf(SDR_WHITE) / top
    knee = 1.5 * most - 0.5
    if knee >= 1:
        return nits
    t = (e1 - knee) / (1 - knee)
    spline = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee)
    spline += (-2 * t**3 + 3 * t**2) * most
    return pq_eotf(np.where(e1 < knee, e1, spline) * top)


def tone_map(signal, transfer, peak_nits):
    """Turn BT.2100 R'G'B' into BT.709 R'G'B', both from 0 to 1."""
    peak = 1000 if transfer == "hlg" else max(peak_nits or 10000, SDR_WHITE)
    nits = np.minimum(hlg_eotf(signal) if transfer == "hlg" else pq_eotf(signal), peak)
    largest = np.maximum(nits.max(-1, keepdims=True), 1e-9)
    light = nits * _eetf(largest, peak) / largest / SDR_WHITE
    return encode(np.clip(light @ np.linalg.solve(BT709, BT2020).T, 0, 1))


def encode(light):
    """The inverse of BT.1886's EOTF, for a display with a contrast of 1000 to 1."""
    black = 0.001
    lift = black ** (1 / 2.4)
    return ((black + (1 - black) * light) ** (1 / 2.4) - lift) / (1 - lift)
