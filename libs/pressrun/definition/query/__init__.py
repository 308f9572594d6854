"""The declarative `<query>`: its model, its formulas, and what publishing checks."""
