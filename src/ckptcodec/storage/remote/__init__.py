"""Object stores, web servers and archives. fsspec is not imported until a URL is given."""
