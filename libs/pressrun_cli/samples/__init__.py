"""The sample database and report that `pressrun demo` runs on."""
