"""The programs that gradsync is measured against. Each prints seconds, one figure a line."""
