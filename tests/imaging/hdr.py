"""The definition of tone mapping, in float64, with the formulas as the ITU-R gives them."""

import numpy as np

M1, M2, C1, C2, C3 = 0.1593017578125, 78.84375, 0.8359375, 18.8515625, 18.6875
A = 0.17883277
B, C = 1 - 4 * A, 0.5 - A * np.log(4 * A)
SDR_WHITE = 203  # nits: BT.2408's HDR reference white


def _to_xyz(*primaries, white=(0.3127, 0.3290)):
    """Return the matrix from RGB to XYZ, for the (x, y) of three primaries and a white."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, white)]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


BT709 = _to_xyz((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
BT2020 = _to_xyz((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
P3 = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def _adapted_to_d65(to_xyz):
    gains = BRADFORD @ BT709.sum(1) / (BRADFORD @ to_xyz.sum(1))
    return np.linalg.solve(BRADFORD, gains[:, None] * BRADFORD @ to_xyz)


TO_XYZ = {
    "bt709": BT709,
    "bt2020": BT2020,
    "display-p3": _to_xyz(*P3),
    "dci-p3": _adapted_to_d65(_to_xyz(*P3, white=(0.314, 0.351))),
}
BLACK = 0.001  # Of a BT.1886 display with a contrast of 1000 to 1.
LIFT = BLACK ** (1 / 2.4)


def pq_eotf(signal):
    power = signal ** (1 / M2)
    return 10000 * (np.maximum(power - C1, 0) / (C2 - C3 * power)) ** (1 / M1)


def pq_inverse_eotf(nits):
    power = (nits / 10000) ** M1
    return ((C1 + C2 * power) / (1 + C3 * power)) ** M2


def hlg_eotf(signal, primaries="bt2020"):
    """For BT.2100's reference display of 1000 nits."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - C) / A) + B) / 12)
    return 1000 * scene * (scene @ TO_XYZ[primaries][1])[..., None] ** 0.2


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


def tone_map(signal, transfer, peak_nits, primaries="bt2020"):
    """Turn R'G'B' into SDR BT.709 R'G'B', both from 0 to 1."""
    if transfer == "sdr":
        light = ((LIFT + (1 - LIFT) * signal) ** 2.4 - BLACK) / (1 - BLACK)
    else:
        peak = 1000 if transfer == "hlg" else max(peak_nits or 10000, SDR_WHITE)
        nits = hlg_eotf(signal, primaries) if transfer == "hlg" else pq_eotf(signal)
        nits = np.minimum(nits, peak)
        largest = np.maximum(nits.max(-1, keepdims=True), 1e-9)
        light = nits * _eetf(largest, peak) / largest / SDR_WHITE
    return encode(np.clip(light @ np.linalg.solve(BT709, TO_XYZ[primaries]).T, 0, 1))


def encode(light):
    """The inverse of BT.1886's EOTF."""
    return ((BLACK + (1 - BLACK) * light) ** (1 / 2.4) - LIFT) / (1 - LIFT)
