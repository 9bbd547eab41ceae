"""What a package needs to find out what a store lacks, and to add it."""

from layerbank.store._catalog import Catalog
from layerbank.store._writing import Destination, writing
from layerbank.store.places._files import Folder
from layerbank.store.places._location import Location, cache_folder
from layerbank.store.places._marker import read_backend
from layerbank.store.segments._segment import Piece
from layerbank.store.segments._writer import SegmentWriter
