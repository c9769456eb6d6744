"""Reading an image on another grid: linear or cubic interpolation, and Gaussian smoothing."""

from __future__ import annotations

from math import prod
from typing import Protocol

import numpy as np

from mrseg.core.compiled import kernel
from mrseg.core.threads import parallel_map, spans
from mrseg.core.volume import Grid, Volume


class _Transform(Protocol):
    """What is needed of a `Transform`, which is itself built on this module."""

    @property
    def affine(self) -> np.ndarray: ...

    @property
    def displacement(self) -> Volume | None: ...


Mapping = np.ndarray | _Transform | None

_PIECE = 1 << 16  # voxels a task: its temporaries stay in the cache
_LARGE = 1 << 20  # voxels: worth threads
_NO_OFFSETS = np.empty((3, 0), np.float32)


@kernel
def _place(
    indices: np.ndarray, matrix: np.ndarray, offsets: np.ndarray, n: int
) -> tuple[float, float, float]:
    i, j, k = indices[0, n], indices[1, n], indices[2, n]
    x = matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k + matrix[0, 3]
    y = matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k + matrix[1, 3]
    z = matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k + matrix[2, 3]
    if offsets.shape[1]:
        x, y, z = x + offsets[0, n], y + offsets[1, n], z + offsets[2, n]
    return x, y, z


@kernel
def _is_inside(x: float, y: float, z: float, nx: int, ny: int, nz: int) -> bool:
    return -0.5 <= x <= nx - 0.5 and -0.5 <= y <= ny - 0.5 and -0.5 <= z <= nz - 0.5


@kernel
def _trilinear(
    data: np.ndarray,
    indices: np.ndarray,
    matrix: np.ndarray,
    offsets: np.ndarray,
    repeat_edge: bool,
    fill: float,
    out: np.ndarray,
) -> None:
    """out[:, n] = data at voxel `matrix` indices[:, n] + offsets[:, n]. A voxel is a whole cell."""
    channels, nx, ny, nz = data.shape
    flat = data.reshape(data.size)
    for n in range(out.shape[1]):
        x, y, z = _place(indices, matrix, offsets, n)
        if not (_is_inside(x, y, z, nx, ny, nz) or repeat_edge):
            for channel in range(channels):
                out[channel, n] = fill
            continue
        x = min(x, nx - 1.0) if x > 0 else 0.0
        y = min(y, ny - 1.0) if y > 0 else 0.0
        z = min(z, nz - 1.0) if z > 0 else 0.0
        ix, iy, iz = int(x), int(y), int(z)
        fx, fy, fz = np.float32(x - ix), np.float32(y - iy), np.float32(z - iz)
        # Unsigned, so that Numba adds no test for negative indices.
        dx = np.uint64(ny * nz if ix < nx - 1 else 0)
        dy = np.uint64(nz if iy < ny - 1 else 0)
        dz = np.uint64(1 if iz < nz - 1 else 0)
        for channel in range(channels):
            at = np.uint64(((channel * nx + ix) * ny + iy) * nz + iz)
            a = flat[at] + fz * (flat[at + dz] - flat[at])
            b = flat[at + dy] + fz * (flat[at + dy + dz] - flat[at + dy])
            at += dx
            c = flat[at] + fz * (flat[at + dz] - flat[at])
            d = flat[at + dy] + fz * (flat[at + dy + dz] - flat[at + dy])
            near, far = a + fy * (b - a), c + fy * (d - c)
            out[channel, n] = near + fx * (far - near)


@kernel
def _cubic_taps(place: float, size: int, stride: int, at: np.ndarray, weights: np.ndarray) -> None:
    """The four voxels round a place on one axis, and their Catmull-Rom weights."""
    place = min(max(place, 0.0), size - 1.0)
    first = int(place)
    t = np.float32(place - first)
    u, half = np.float32(1) - t, np.float32(0.5)
    weights[0], weights[3] = -half * t * u * u, -half * t * t * u
    weights[1] = u - np.float32(2) * weights[0] + weights[3]
    weights[2] = t - np.float32(2) * weights[3] + weights[0]
    for tap in range(4):
        at[tap] = min(max(first + tap - 1, 0), size - 1) * stride


@kernel
def _tricubic(
    data: np.ndarray,
    indices: np.ndarray,
    matrix: np.ndarray,
    offsets: np.ndarray,
    repeat_edge: bool,
    fill: float,
    out: np.ndarray,
) -> None:
    """As `_trilinear`, which blurs the more the farther a place is from a voxel. This does not."""
    channels, nx, ny, nz = data.shape
    flat = data.reshape(data.size)
    at_x, at_y, at_z = np.empty(4, np.uint64), np.empty(4, np.uint64), np.empty(4, np.uint64)
    wx, wy, wz = np.empty(4, np.float32), np.empty(4, np.float32), np.empty(4, np.float32)
    for n in range(out.shape[1]):
        x, y, z = _place(indices, matrix, offsets, n)
        if not (_is_inside(x, y, z, nx, ny, nz) or repeat_edge):
            for channel in range(channels):
                out[channel, n] = fill
            continue
        _cubic_taps(x, nx, ny * nz, at_x, wx)
        _cubic_taps(y, ny, nz, at_y, wy)
        _cubic_taps(z, nz, 1, at_z, wz)
        for channel in range(channels):
            start = np.uint64(channel * nx * ny * nz)
            a = b = c = d = np.float32(0)
            for i in range(4):
                for j in range(4):
                    row, weight = start + at_x[i] + at_y[j], wx[i] * wy[j]
                    a += weight * flat[row + at_z[0]]
                    b += weight * flat[row + at_z[1]]
                    c += weight * flat[row + at_z[2]]
                    d += weight * flat[row + at_z[3]]
            out[channel, n] = a * wz[0] + b * wz[1] + c * wz[2] + d * wz[3]


def _in_memory_order(volume: Volume) -> Volume:
    """The same image as (channel, ...) C-ordered float32, with no slow transposing copy."""
    data = volume.data.reshape(-1, *volume.grid.shape)
    order = np.argsort([-abs(stride) for stride in data.strides[1:]], kind="stable")
    data = np.require(data.transpose(0, *(order + 1)), np.float32, ["C", "W"])
    return Volume(data, volume.affine[:, [*order, 3]])


class _Reader:
    """A volume's values at the voxels of a grid."""

    def __init__(
        self, volume: Volume, grid: Grid, mapping: Mapping, fill: float | None, cubic: bool = False
    ) -> None:
        volume = _in_memory_order(volume)
        self.kernel = _tricubic if cubic else _trilinear
        self.data, self.fill = volume.data, fill
        to_voxels = np.linalg.inv(volume.affine)
        self.offsets = None
        if mapping is not None and not isinstance(mapping, np.ndarray):
            if mapping.displacement is not None:
                self.offsets = _Reader(mapping.displacement, grid, None, None)
                self.per_mm = to_voxels[:3, :3].astype(np.float32)
            mapping = mapping.affine
        matrix = to_voxels @ (grid.affine if mapping is None else mapping @ grid.affine)
        # Rounding error must not blur an image whose voxels coincide with the grid's.
        self.matrix = np.where(np.abs(matrix - np.rint(matrix)) < 1e-9, np.rint(matrix), matrix)

    def read(self, indices: np.ndarray, first_slice: int = 0) -> np.ndarray:
        offsets = _NO_OFFSETS
        if self.offsets:
            offsets = self.per_mm @ self.offsets.read(indices, first_slice)
        matrix = self.matrix.copy()
        matrix[:, 3] += first_slice * matrix[:, 0]
        out = np.empty((len(self.data), indices.shape[1]), np.float32)
        repeat_edge = self.fill is None
        self.kernel(self.data, indices, matrix, offsets, repeat_edge, float(self.fill or 0), out)
        return out


def resample(
    volume: Volume,
    grid: Grid,
    mapping: Mapping = None,
    *,
    fill: float | None = 0.0,
    cubic: bool = False,
) -> np.ndarray:
    """`volume` on `grid`, as float32, with its leading axes kept.

    Parameters
    ----------
    volume : Volume of (..., x, y, z)
    mapping : (4, 4) ndarray or Transform, optional
        From the grid's world to the volume's, in mm.
    fill : float or None
        For voxels beyond the volume. None repeats its edge.
    cubic : bool
        Slower than linear interpolation, but it does not blur.
    """
    reader = _Reader(volume, grid, mapping, fill, cubic)
    slices, rows, columns = grid.shape
    area = rows * columns
    thickness = min(max(_PIECE // area, 1), slices)
    indices = np.indices((thickness, rows, columns), np.int32).reshape(3, -1)
    out = np.empty((len(reader.data), slices * area), np.float32)

    def read(span: tuple[int, int]) -> None:
        start, stop = span
        slab = np.ascontiguousarray(indices[:, : (stop - start) * area])
        out[:, start * area : stop * area] = reader.read(slab, start)

    parallel_map(read, spans(slices, thickness))
    return out.reshape(*volume.data.shape[:-3], *grid.shape)


def sample(
    volume: Volume,
    grid: Grid,
    indices: np.ndarray,
    mapping: Mapping = None,
    *,
    fill: float | None = 0.0,
    cubic: bool = False,
) -> np.ndarray:
    """As `resample`, at the (3, N) voxel `indices` of `grid` only. Returns (channel, N)."""
    reader = _Reader(volume, grid, mapping, fill, cubic)
    out = np.empty((len(reader.data), indices.shape[1]), np.float32)

    def read(span: tuple[int, int]) -> None:
        part = slice(*span)
        out[:, part] = reader.read(np.require(indices[:, part], np.int32, ["C", "W"]))

    parallel_map(read, spans(indices.shape[1], _PIECE))
    return out


def interpolate(data: np.ndarray, voxels: np.ndarray, *, fill: float | None = 0.0) -> np.ndarray:
    """An (..., x, y, z) array at fractional (3, ...) voxel positions, on one thread."""
    offsets = np.require(voxels.reshape(3, -1), np.float32, ["C", "W"])
    channels = np.require(data.reshape(-1, *data.shape[-3:]), np.float32, ["C", "W"])
    out = np.empty((len(channels), offsets.shape[1]), np.float32)
    unused = offsets.view(np.int32)  # the matrix is zero
    _trilinear(channels, unused, np.zeros((4, 4)), offsets, fill is None, float(fill or 0), out)
    return out.reshape(*data.shape[:-3], *voxels.shape[1:])


def _gaussian_weights(centres: np.ndarray, size: int, sigma: float) -> np.ndarray:
    """(centre, voxel) weights whose rows sum to 1."""
    squares = (centres[:, None] - np.arange(size)) ** 2
    exponent = (squares.min(axis=1, keepdims=True) - squares) / (2 * max(sigma, 1e-3) ** 2)
    weights = np.exp(exponent) * (exponent > -8)  # denormal tails would slow the product down
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _filter_axis(data: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights` @ the middle axis of a 3D array, in blocks that skip the zeros off its band."""
    out = np.empty((data.shape[0], len(weights), data.shape[2]), np.float32)

    def apply(span: tuple[int, int]) -> None:
        rows = slice(*span)
        used = np.flatnonzero(weights[rows].any(axis=0))
        band = slice(used[0], used[-1] + 1)
        if data.shape[2] == 1:
            np.matmul(data[:, band, 0], weights[rows, band].T, out=out[:, rows, 0])
        else:
            np.matmul(weights[rows, band], data[:, band], out=out[:, rows])

    parallel_map(apply, spans(len(weights), 32 if data.size > _LARGE else len(weights)))
    return out


def _filter_axes(data: np.ndarray, weights: list[np.ndarray]) -> np.ndarray:
    """Apply one matrix along each of the last three axes."""
    shape = list(data.shape)
    for axis, matrix in enumerate(weights, data.ndim - 3):
        data = _filter_axis(data.reshape(-1, shape[axis], prod(shape[axis + 1 :])), matrix)
        shape[axis] = len(matrix)
    return data.reshape(shape)


def smooth(data: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    """Gaussian smoothing of an array's last three axes; `sigma` in voxels."""
    axes = zip(data.shape[-3:], np.broadcast_to(sigma, 3), strict=True)
    weights = [_gaussian_weights(np.arange(size), size, width) for size, width in axes]
    return _filter_axes(data.astype(np.float32, copy=False), weights)


def shrink(volume: Volume, spacing_mm: float, sigma_mm: float | None = None) -> Volume:
    """A smoothed copy with voxels of about `spacing_mm`, centred on the same field of view.

    Axes that are coarser already keep their voxels. The result does not depend on which way
    the axes point.
    """
    data = volume.data
    if abs(data.strides[-1]) > abs(data.strides[-3]):  # in Fortran order: avoid transposing it
        return shrink(volume.transposed(), spacing_mm, sigma_mm).transposed()
    sigma_mm = 0.45 * spacing_mm if sigma_mm is None else sigma_mm
    weights = []
    for size, mm in zip(volume.grid.shape, volume.grid.spacing, strict=True):
        count = int(np.clip(round(size * mm / spacing_mm + 1e-3), 1, size))
        step = size / count
        # A voxel is an average over its own width already.
        sigma = np.sqrt(max((sigma_mm / mm) ** 2 - 1 / 12, 0))
        weights.append(_gaussian_weights((np.arange(count) + 0.5) * step - 0.5, size, sigma))
    small_data = _filter_axes(data.astype(np.float32, copy=False), weights)
    return Volume(small_data, regridded(volume.grid, small_data.shape[-3:]).affine)


def stretch(
    data: np.ndarray, shape: tuple[int, ...], axes: list[np.ndarray] | None = None
) -> np.ndarray:
    """The same field of view in another `shape`, by linear interpolation along each axis.

    `axes` choose that shape's voxels along each axis. Beyond it, its edge is repeated.
    """
    if data.shape[-3:] == shape and axes is None:
        return data
    weights = []
    for size, count, at in zip(data.shape[-3:], shape, axes or map(np.arange, shape), strict=True):
        centres = np.clip((at + 0.5) * size / count - 0.5, 0, size - 1)
        distances = np.abs(centres[:, None] - np.arange(size))
        weights.append(np.maximum(1 - distances, 0).astype(np.float32))
    return _filter_axes(data.astype(np.float32, copy=False), weights)


def nearest(data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The same field of view in another shape, with no interpolation."""
    for axis in (2, 1, 0):
        size, count = data.shape[axis], shape[axis]
        data = data.take((2 * np.arange(count) + 1) * size // (2 * count), axis)
    return data


def regridded(grid: Grid, shape: tuple[int, ...]) -> Grid:
    """The grid that covers the same field of view in another `shape`."""
    steps = np.divide(grid.shape, shape)
    to_parent = np.diag([*steps, 1.0])
    to_parent[:3, 3] = (steps - 1) / 2
    return Grid(shape, grid.affine @ to_parent)
