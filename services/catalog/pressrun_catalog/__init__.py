"""The catalog service: accounts, principals, tokens, connections and reports."""
