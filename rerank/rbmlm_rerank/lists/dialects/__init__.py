"""The list formats of other programs. Each dialect converts its lines to Moses' format."""
