"""The task `questions`: answer a question about an image with a word."""
