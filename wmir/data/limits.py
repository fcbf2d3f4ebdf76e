"""Bounds far above real use. Beyond them wmir refuses at once, instead of running out of time or memory."""

MAX_PIXELS = 150_000_000
MAX_JSON_BYTES = 10**9
MAX_LINE_LENGTH = 50_000_000  # characters, in a CSV or JSON Lines file
MAX_NESTING = 50  # levels of children in a home
MAX_PHRASE_LENGTH = 1000
MAX_QUERIES_PER_IMAGE = 500
