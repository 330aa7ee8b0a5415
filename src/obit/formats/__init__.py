"""Job files, each read into JobSpecs."""
