"""The checks of `pressrun doctor`."""
