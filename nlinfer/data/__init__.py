"""The user's tables, whatever their library, as clean columns that no later edit can reach."""
