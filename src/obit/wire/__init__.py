"""How obit's processes wait and talk: the loop, JSON lines, channels and the journal."""
