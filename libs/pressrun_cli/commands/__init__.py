"""One module for each group of commands.

They import what they need when they run, so that `--help` starts at once.
"""
