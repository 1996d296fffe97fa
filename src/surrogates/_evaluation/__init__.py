"""The compiled evaluation of a network, in a folder of its own: its cache key hashes the folder."""
