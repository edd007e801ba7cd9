"""What goes on disk: the model file, the LMDB cache of its tables, and exports."""
