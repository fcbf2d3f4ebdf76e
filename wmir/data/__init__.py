"""From files to rows, queries and batches. This package imports no model."""
