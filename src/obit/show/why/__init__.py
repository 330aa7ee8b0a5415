"""How one job ended, in words: the obituary, `obit why` and its page."""
