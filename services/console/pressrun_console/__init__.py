"""The web console: pages rendered on the server, from calls made as the signed-in person."""
