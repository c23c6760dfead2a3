"""The public models. Each only chooses a mean, a loss and a start."""
