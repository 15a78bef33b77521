"""Questions asked of a finished fit."""
