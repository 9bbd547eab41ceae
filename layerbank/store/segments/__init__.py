"""Arrays in Zarr and HDF5."""
