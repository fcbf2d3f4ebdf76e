"""The 46 colour, texture and edge features of each region of a 6 by 5 grid."""

from functools import cache

import cv2
import numpy as np
from PIL import Image
from scipy.fft import dctn

COLUMN_COUNT, ROW_COUNT = 6, 5

_REGION_SIDE = 32  # pixels, after resizing
_DCT_SIDE = 3
_GABOR_WAVELENGTHS = (4, 8, 16)
_GABOR_DIRECTIONS = 4
_EDGE_DIRECTIONS = 6
_CANNY_THRESHOLDS = (100, 200)


def compute_region_features(image: Image.Image) -> np.ndarray:
    """Return float32 [30, 46], with the regions row by row.

    The features are the means and then the deviations of RGB, LUV and LAB, the 9 lowest DCT coefficients, 12 Gabor
    energies, 6 bins of edge direction, and the ratio of edge pixels to the others.
    """
    size = COLUMN_COUNT * _REGION_SIDE, ROW_COUNT * _REGION_SIDE
    rgb = np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32) / 255
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    colors = _split_regions(
        np.dstack([rgb, cv2.cvtColor(rgb, cv2.COLOR_RGB2Luv), cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)])
    )
    gray_regions = _split_regions(gray[:, :, None]).reshape(-1, _REGION_SIDE, _REGION_SIDE)
    coefficients = dctn(gray_regions, axes=(1, 2), norm="ortho")[:, :_DCT_SIDE, :_DCT_SIDE]
    responses = [[cv2.filter2D(gray, -1, kernel) for kernel in pair] for pair in _build_gabor_kernels()]
    energies = _split_regions(np.dstack([np.hypot(even, odd) for even, odd in responses]))

    is_edge = cv2.Canny((255 * gray).round().astype(np.uint8), *_CANNY_THRESHOLDS) > 0
    angles = np.arctan2(cv2.Sobel(gray, -1, 0, 1), cv2.Sobel(gray, -1, 1, 0))
    bins = np.round(angles / np.pi * _EDGE_DIRECTIONS).astype(int) % _EDGE_DIRECTIONS
    edge_counts = _split_regions((bins[:, :, None] == np.arange(_EDGE_DIRECTIONS)) & is_edge[:, :, None]).sum(2)
    edge_totals = edge_counts.sum(1, keepdims=True)
    features = [colors.mean(2), colors.std(2), coefficients.reshape(len(colors), -1), energies.mean(2)]
    features += [edge_counts / _REGION_SIDE**2, edge_totals / (_REGION_SIDE**2 - edge_totals + 1)]
    return np.hstack(features).astype(np.float32)


def _split_regions(channels: np.ndarray) -> np.ndarray:
    """Map [height, width, channels] to [regions, channels, pixels]."""
    grid = channels.reshape(ROW_COUNT, _REGION_SIDE, COLUMN_COUNT, _REGION_SIDE, -1)
    return grid.transpose(0, 2, 4, 1, 3).reshape(ROW_COUNT * COLUMN_COUNT, -1, _REGION_SIDE**2)


@cache
def _build_gabor_kernels() -> list[list[np.ndarray]]:
    """Return the even and the odd kernel of each scale and direction. A mean of 0 ignores brightness."""
    pairs = []
    for wavelength in _GABOR_WAVELENGTHS:
        size, sigma = (2 * wavelength + 1,) * 2, 0.4 * wavelength
        for angle in np.arange(_GABOR_DIRECTIONS) * np.pi / _GABOR_DIRECTIONS:
            kernels = (
                cv2.getGaborKernel(size, sigma, angle, wavelength, 1, phase, cv2.CV_32F) for phase in (0, np.pi / 2)
            )
            pairs.append([kernel - kernel.mean() for kernel in kernels])
    return pairs
