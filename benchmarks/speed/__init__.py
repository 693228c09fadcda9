"""What each correction costs: `python -m benchmarks.speed [GROUP ...]`, on an idle machine."""
