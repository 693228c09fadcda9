"""Learning from wrong labels with the help of a small clean sample: DIW's own setting."""
