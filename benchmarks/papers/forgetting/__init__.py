"""The kind `forgetting`: how much of the gap from `sequential` to `pooled` a method closes."""
