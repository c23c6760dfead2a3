"""The public models. Each reads its data, and chooses a mean and a family."""
