"""What the commands that make and use a model share: its file, its scores and its predictions."""
