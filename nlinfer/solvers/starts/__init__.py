"""The search for a curve's starting values: proposals, variable projection, and a choice among equal fits."""
