"""The machine's services: processes, downloads, files, the cache and SSH."""
