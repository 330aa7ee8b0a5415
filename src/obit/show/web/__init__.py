"""`obit web`. The server renders every part of the page, and Jinja escapes what is in it."""
