"""The default, exact steps for a quantile loss, all built on one linear program."""
