"""The layout of a PDF output: its model, its parser, and what publishing checks."""
