"""The root action: inputs in, and the summary, outputs, comment and issues out."""
