"""Files of records: lines, JSON lines, tables and Parquet. `opening.py` is the way in."""
