"""The kinds of experiment that train through fragments."""
