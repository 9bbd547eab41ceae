"""What a package needs to find out what a store lacks, and to add it.

`writing` opens a `Destination`, whose `Catalog` says what is there. Each worker is sent its `Location`,
and hands each `Piece` to a `SegmentWriter`.
"""

from layerbank.store._catalog import Catalog
from layerbank.store._writing import Destination, writing
from layerbank.store.places._location import Location
from layerbank.store.segments._narrow import SMALLEST_PEAK
from layerbank.store.segments._segment import Piece
from layerbank.store.segments._writer import SegmentWriter
