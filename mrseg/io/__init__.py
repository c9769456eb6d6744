"""Reading scans and atlases, and writing results."""
