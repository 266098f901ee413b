"""Everything that writes to the memory. `record.py` is the place to start."""
