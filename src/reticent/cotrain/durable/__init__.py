"""A site and a coordinator that keep their state on disk and speak in bytes, for any carrier."""
