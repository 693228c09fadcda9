"""Be Like Water's experiments. The kinds are `images`, `sensors`, and a probe for each."""
