"""A formula applied to a table: the usable rows as arrays, with the labels that they came with."""
