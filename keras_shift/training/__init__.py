"""Going through fragments: their rows, the fit loop, checks and backups. Knows no model class."""
