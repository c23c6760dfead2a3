"""From a formula and a frame to rows of numbers: the one place where data enter."""
