"""The daemon's side of its socket: sessions, and the code that serves each request."""
