"""The two languages of `format`, behind `pressrun.tables.formats`."""
