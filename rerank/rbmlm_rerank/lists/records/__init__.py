"""Lists that are not read line by line. Each gives records in the form of `JsonLines`."""
