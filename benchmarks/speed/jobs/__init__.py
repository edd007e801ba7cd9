"""Every job through every interface, beside its peer or its floor."""
