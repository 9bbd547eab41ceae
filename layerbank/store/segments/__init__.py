"""Segments: a store's arrays, in Zarr or HDF5."""

from layerbank.store.segments._chunks import ALL_COLUMNS, ChunkedArray, Columns
from layerbank.store.segments._narrow import SMALLEST_PEAK, fits_float16
from layerbank.store.segments._segment import Piece, open_array, pack, verify_segment, write_segment
from layerbank.store.segments._sparse import SparseArray, csr, stacked
from layerbank.store.segments._writer import SEGMENT_BYTES, SegmentWriter, client_backend
