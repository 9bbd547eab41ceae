"""Where a store's bytes lie: in a folder, in a single file or behind a URL."""

from layerbank.store.places._files import (
    Blob,
    Entry,
    Files,
    Folder,
    LinkError,
    Ranges,
    Seekable,
    durable_file,
    is_link,
    refused_link,
    status,
)
from layerbank.store.places._index import Index, build_index, read_index, sound_index, update_index
from layerbank.store.places._location import (
    Location,
    Marker,
    no_store,
    read_backend,
    read_marker,
    write_marker,
)
from layerbank.store.places._remote import Remote
from layerbank.store.places._single import Hdf5Files, Staged
